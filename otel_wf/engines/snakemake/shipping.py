"""Starts a job's Snakemake with the leader's otel-wf, which it loads from the run's folder."""

import base64
import zlib

from otel_wf.base import bundle
from otel_wf.base.hooks import Call, Steps
from otel_wf.engines.snakemake import leader_hooks

# Executors put the command in double quotes, so this has no character that means something in those.
_UNPACK = "import base64,sys,zlib;exec(zlib.decompress(base64.urlsafe_b64decode(sys.argv.pop(1))))"
_AS_WITH_M = """
import os, runpy
sys.path[0] = sys.path[0] or os.getcwd()
runpy.run_module("snakemake", run_name="__main__", alter_sys=True)
"""


def load_bundle_first(call: Call) -> Steps:
    """Change a job's command. A job's own Snakemake passes its bundle on to any that it starts."""
    yield
    if leader_hooks.active is not None:
        from otel_wf.base.bundling import bundle_in

        folder = leader_hooks.active.session.folder.path
        loader = bundle.loader_from(str(folder), bundle_in(folder, "snakemake"))
    elif bundle.folder and bundle.name:
        loader = bundle.loader_from(bundle.folder, bundle.name)
    else:
        return
    if call.error is None:
        python = call.instance.get_python_executable()
        packed = base64.urlsafe_b64encode(zlib.compress((loader + _AS_WITH_M).encode())).decode()
        call.result = call.result.replace(f"{python} -m snakemake ", f"{python} -c '{_UNPACK}' {packed} ", 1)
