"""Tasks with no engine, which take the neutral words."""

from otel_wf.base.engine import Engine
from otel_wf.base.units import MIB

ENGINE = Engine(name="standalone", title="otel-wf exec", least_memory_bytes=64 * MIB)
