"""Checks, before a long run, of what any engine's leader will need."""

import os
import re
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from opentelemetry.sdk.metrics.export import MetricsData

from otel_wf.base.engine import Engine, engines
from otel_wf.base.errors import UserError
from otel_wf.base.hooks import Seam, locate
from otel_wf.base.settings import NOTIFY_VARIABLE, Settings
from otel_wf.base.text import counted, one_line
from otel_wf.base.units import GIB, format_size
from otel_wf.base.versions import Supported
from otel_wf.delivery.connect import open_exporter
from otel_wf.delivery.endpoint import endpoints_of
from otel_wf.delivery.refusal import Refused
from otel_wf.notifications.posting import Message, post
from otel_wf.schedulers.commands import ask
from otel_wf.schedulers.routes import Rule
from otel_wf.schedulers.routes_file import check_rules, load_rules
from otel_wf.schedulers.scheduler import Scheduler
from otel_wf.worker.usage import stage_exits

OK, WARNING, FAILED = "ok", "warning", "failed"


class Check(NamedTuple):
    check: str
    status: str
    detail: str
    partition: str | None = None  # For what a probe saw.
    node: str | None = None


def check_activation() -> Check:
    test = "import sys; print('otel_wf.activation' in sys.modules)"
    output, complaint = ask(["env", "OTEL_WF_ENDPOINT=local", sys.executable, "-c", test])
    if output is None:
        return Check("activation", WARNING, f"{sys.executable} could not be tried: {complaint}")
    if output.endswith("True\n"):
        return Check("activation", OK, f"{sys.executable} loads otel-wf when an endpoint is set")
    fix = "Start workflows with `otel-wf run -- CMD`, or install into the environment without --target."
    return Check("activation", FAILED, f"{sys.executable} does not read otel_wf.pth. {fix}")


def check_version(supported: Supported, version: str) -> Check:
    """Check an engine's version. A misfit is only a warning, since another engine may be the one in use."""
    misfit = supported.misfit(version)
    return Check(supported.title.lower(), WARNING if misfit else OK, misfit or f"{version} is supported")


def check_programs() -> Iterator[Check]:
    """Check the version of each engine that is a program on this PATH."""
    for engine in engines().values():
        said = ask(engine.version_command).output if engine.version_command else None
        if engine.versions and (found := re.findall(r"\d+(?:\.\d+){2}", said or "")):
            yield check_version(engine.versions, found[-1])


def check_seams(engine: Engine, seams: Sequence[Seam]) -> Check:
    needed = [seam for seam in seams if not seam.optional]
    lost = [f"{s.purpose} ({s.target})" for s in needed if import_problem(s.module) or locate(s) is None]
    if lost:
        return Check("seams", FAILED, f"with this {engine.title}, otel-wf lacks: {'; '.join(lost)}")
    return Check("seams", OK, f"all {len(needed)} places that otel-wf patches in {engine.title} are there")


def import_problem(module: str) -> str | None:
    try:
        import_module(module)
    except Exception as error:  # A library of another version can fail in any way.
        return one_line(f"{type(error).__name__}: {error}", 200)
    return None


def check_kernel() -> Check:
    """Say what this host's kernel cannot show of a failure inside a pipe. That is no fault of the set-up."""
    if stage_exits.SUPPORTED:
        return Check("kernel", OK, "it tells how each stage of a pipe ended")
    lack = f"this is {os.uname().release}" if hasattr(os, "pidfd_open") else "this Python cannot ask them"
    detail = (
        f"only Linux 6.15 and later tell how a stage of a pipe ended, and {lack}. "
        "A stage that fails with no word on stderr, as when bash's is killed, is missed. "
        "`set -e -o pipefail` in each script closes that gap."
    )
    return Check("kernel", OK, detail)


def check_endpoint(settings: Settings) -> Iterator[Check]:
    for problem in settings.problems:
        yield Check("settings", WARNING, problem)
    if settings.endpoint is None:
        disabled = settings.otel.get("OTEL_SDK_DISABLED", "").lower() == "true"
        fix = "Unset OTEL_SDK_DISABLED" if disabled else "Set TOIL_OTEL_ENDPOINT to local or an OTLP address"
        yield Check("endpoint", WARNING, f"nothing will be recorded. {fix}.")
    elif not settings.sends:
        yield Check("endpoint", OK, "local: runs are recorded, and nothing is sent")
    else:
        yield from _check_signals(settings.endpoint, settings)


def _check_signals(typed: str, settings: Settings) -> Iterator[Check]:
    for signal in ("traces", "metrics", "logs"):
        try:
            if (endpoint := endpoints_of(typed, settings.otel).get(signal)) is None:
                yield Check(signal, OK, f"turned off by OTEL_{signal.upper()}_EXPORTER")
                continue
            empty: Any = MetricsData([]) if signal == "metrics" else []  # It leaves nothing there.
            open_exporter(signal, endpoint, settings.otel).export(empty)
            yield Check(signal, OK, f"{endpoint} takes them")
        except UserError as error:
            if signal == "traces" or not isinstance(error, Refused) or error.kind != "unsupported":
                yield Check(signal, FAILED, str(error))
            elif signal == "metrics":
                yield Check(signal, WARNING, f"{endpoint} takes no metrics. Dashboards need a collector.")
            else:
                yield Check(signal, OK, f"{endpoint} takes none. A failed span has the end of its stderr.")


def check_notify(settings: Settings, *, send: bool) -> Check:
    if not settings.notify:
        return Check("notify", FAILED, f"set {NOTIFY_VARIABLE} to one or more Apprise URLs")
    body = f"A test message from otel-wf doctor on {socket.gethostname()}." if send else ""
    if problem := post(settings.notify, Message("otel-wf can reach you", body), patience_s=65):
        return Check("notify", FAILED, f"{NOTIFY_VARIABLE}: {problem}")
    done = "a test message was sent" if send else "Apprise knows the URLs; --notify tests them"
    return Check("notify", OK, done)


def check_folder(directory: Path) -> Check:
    place = nearest_existing(directory)
    try:
        with tempfile.TemporaryFile(dir=place, buffering=0) as file:
            file.write(b"x")
            os.fsync(file.fileno())  # A full quota on NFS shows only now.
    except OSError as error:
        return Check("recording", FAILED, f"cannot write in {place}: {error.strerror}. Set OTEL_WF_DIR.")
    free = shutil.disk_usage(place).free
    if free < GIB:
        return Check("recording", WARNING, f"{directory} has only {format_size(free)} free. Set OTEL_WF_DIR.")
    return Check("recording", OK, f"{directory} can be written, with {format_size(free)} free")


def check_routes(
    path: Path, scheduler: Scheduler | None, site_args: Sequence[str]
) -> tuple[Check, list[Rule]]:
    try:
        rules = load_rules(path)
        unchecked = check_rules(rules, path, scheduler, site_args)
    except UserError as error:
        return Check("routes", FAILED, str(error)), []
    found = f"{path} has {counted(len(rules), 'rule')}"
    if unchecked:
        return Check("routes", WARNING, f"{found}, but the partitions were not checked: {unchecked}"), rules
    return Check("routes", OK if rules else WARNING, found), rules


def nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if os.path.exists(place))
