"""Every setting, read once. A bad value gets one warning and the safest meaning."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from otel_wf.base.errors import UserError
from otel_wf.base.units import GIB, parse_duration, parse_size
from otel_wf.conventions.environment import PARENT_VARIABLE

ENDPOINT_VARIABLES = ("TOIL_OTEL_ENDPOINT", "OTEL_WF_ENDPOINT")
DEFAULT_DIRECTORY = ".otel-wf"
LOCAL = "local"
NOTIFY_VARIABLE = "OTEL_WF_NOTIFY"
EXPORT_MODES = ("copy", "list", "off")


class SavePolicy(NamedTuple):
    mode: str = "copy"
    limit_bytes: int = 20 * GIB
    run_limit_bytes: int = 100 * GIB


class Settings(NamedTuple):
    endpoint: str | None  # As typed. None: off.
    directory: Path
    parent_run: str | None
    export: SavePolicy
    send_text: bool
    routes: Path | None
    metric_interval_s: float
    traceparent: str | None
    tracestate: str | None
    otel: Mapping[str, str]  # The standard OTEL_* variables, credentials included.
    problems: tuple[str, ...]
    stall_after_s: float | None = None  # None if it is not set.
    poll_interval_s: float | None = None  # The least time between two questions to a scheduler.
    end_wait_s: float | None = None  # The longest that a run's end waits for its endpoint.
    sizes_jobs: bool = False
    requests_file: Path | None = None
    notify: str | None = None  # Apprise URLs, which are secrets.
    tracer_provider: Any = None  # A program's own, which takes the spans in the endpoint's place.

    def __repr__(self) -> str:
        return f"Settings(directory={self.directory})"  # The others may hold credentials.

    @property
    def sends(self) -> bool:
        return self.endpoint is not None and self.endpoint.lower() != LOCAL


def read_settings(environ: Mapping[str, str] | None = None, *, endpoint: str | None = None) -> Settings:
    """Return the settings in the environment. ``endpoint`` takes the place of the endpoint variables."""
    source = os.environ if environ is None else environ
    values = {name: value.strip() for name, value in source.items() if "OTEL_" in name and value.strip()}
    problems: list[str] = []

    def size(name: str, default: int) -> int:
        try:
            return parse_size(values[name]) if name in values else default
        except UserError as error:
            problems.append(f"{name}: {error}. Using {default // GIB} GiB.")
            return default

    def choice(name: str, allowed: tuple[str, ...], fallback: str) -> str:
        value = values.get(name, allowed[0]).lower()
        if value not in allowed:
            problems.append(f"{name}={value!r} is not one of {', '.join(allowed)}. Using {fallback}.")
        return value if value in allowed else fallback

    def duration(name: str) -> float | None:
        try:
            if name in values and not parse_duration(values[name], "s") >= 1:
                raise UserError(f"{values[name]!r} is under a second")
            return parse_duration(values[name], "s") if name in values else None
        except UserError as error:
            problems.append(f"{name}: {error}. Using the default.")
            return None

    interval_ms = values.get("OTEL_METRIC_EXPORT_INTERVAL", "15000")
    if not (interval_ms.isdecimal() and int(interval_ms) > 0):
        problems.append(f"OTEL_METRIC_EXPORT_INTERVAL={interval_ms!r} is not in milliseconds. Using 15000.")
        interval_ms = "15000"
    yes, no = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
    sizing = values.get("OTEL_WF_SIZING", "off")
    chosen = (endpoint or "").strip() or next((values[n] for n in ENDPOINT_VARIABLES if n in values), None)
    return Settings(
        endpoint=None if values.get("OTEL_SDK_DISABLED", "").lower() == "true" else chosen,
        directory=_directory(values.get("OTEL_WF_DIR"), values.get(PARENT_VARIABLE)),
        parent_run=os.path.basename(values.get(PARENT_VARIABLE, "")) or None,
        export=SavePolicy(
            choice("OTEL_WF_EXPORT", EXPORT_MODES, "list"),
            size("OTEL_WF_EXPORT_LIMIT", SavePolicy().limit_bytes),
            size("OTEL_WF_EXPORT_RUN_LIMIT", SavePolicy().run_limit_bytes),
        ),
        send_text=choice("OTEL_WF_SEND_TEXT", yes + no, "0") in yes,
        routes=_absolute(values["OTEL_WF_ROUTES"]) if "OTEL_WF_ROUTES" in values else None,
        metric_interval_s=int(interval_ms) / 1000,
        traceparent=source.get("TRACEPARENT"),
        tracestate=source.get("TRACESTATE"),
        otel={name: value for name, value in values.items() if name.startswith("OTEL_")},
        stall_after_s=duration("OTEL_WF_STALL_AFTER"),
        poll_interval_s=duration("OTEL_WF_POLL_INTERVAL"),
        end_wait_s=duration("OTEL_WF_END_WAIT"),
        sizes_jobs=sizing.lower() == "auto",
        requests_file=None if sizing.lower() in ("auto", *no) else _absolute(sizing),
        notify=values.get(NOTIFY_VARIABLE),
        problems=tuple(problems),
    )


def recording_environment(endpoint: str | None = None) -> dict[str, str]:
    """Return this environment, changed so that every Python started in it is instrumented."""
    environment = dict(os.environ)
    given = {name: environment[name] for name in ENDPOINT_VARIABLES if environment.get(name, "").strip()}
    for name in ENDPOINT_VARIABLES:  # Only Toil heeds the first, so each stands in for the other.
        environment[name] = endpoint or given.get(name) or next(iter(given.values()), LOCAL)
    bootstrap = str(Path(__file__).parents[1] / "bootstrap")
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, (bootstrap, environment.get("PYTHONPATH"))))
    return environment


def _directory(typed: str | None, parent_run: str | None) -> Path:
    """Inside a job, the default or an inherited relative path would lead among the job's own files."""
    if parent_run is not None:
        beside = Path(parent_run).parent
        if typed is None or (not os.path.isabs(typed) and Path(typed).name in (beside.name, "", "..")):
            return beside
    return _absolute(typed or DEFAULT_DIRECTORY)


def _absolute(path: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))
