import time

import click

from otel_wf.analysis.kept_table import keep_table
from otel_wf.base.errors import UserError
from otel_wf.base.guard import warn_once
from otel_wf.base.settings import Settings, read_settings
from otel_wf.base.text import counted
from otel_wf.cli.common import echo, run_argument, warn
from otel_wf.delivery.claim import Claimed
from otel_wf.delivery.endpoint import SIGNALS, Signal
from otel_wf.delivery.refusal import Refused
from otel_wf.leader.late_send import LateSender
from otel_wf.recording.folder import find_run

_FOLLOW_EVERY_S = 2.0
_RETRY_PAUSES_S = (0.2, 1.0, 2.0)
_LONGEST_PAUSE_S = 30.0


@click.command()
@run_argument
@click.option("--endpoint", help="Where to send. Default: TOIL_OTEL_ENDPOINT or OTEL_WF_ENDPOINT.")
@click.option(
    "--follow", is_flag=True, help="Keep sending until the leader ends, or until Ctrl-C if there is none."
)
def command(run: str | None, endpoint: str | None, follow: bool) -> None:
    """Deliver what an endpoint has not had of a run."""
    settings = read_settings(endpoint=endpoint)
    if not settings.sends:
        raise UserError("no endpoint to send to. Give --endpoint, such as http://localhost:4318.")
    folder = find_run(settings.directory, run)
    late = LateSender(folder, settings)
    if follow:
        _follow(late, settings)
    late.close_what_was_left()
    sender, spans = late.sender, late.sender.backlogs.get("traces")
    refusals = {s: refusal for s in SIGNALS if s in sender.places and (refusal := _send_all(late, s))}
    not_taken = [s for s, refusal in refusals.items() if refusal.kind == "unsupported" and s != "traces"]
    problems = [str(refusal) for signal, refusal in reversed(refusals.items()) if signal not in not_taken]
    if spans is None:
        warn("no spans were sent: OTEL_TRACES_EXPORTER is none.")
    else:
        echo(f"Sent {counted(spans.sent, 'span')} of run {folder.path.name} to {sender.places['traces']}.")
    if spans and not (spans.sent or follow or problems) and folder.files("sent", ".json"):
        warn(f"it has had them already. To send them again, remove {folder.path}/sent-*.json")
    if not_taken:
        warn(f"the endpoint takes no {' or '.join(not_taken)}, so none were sent.")
    if spans and spans.damaged:
        warn(f"{counted(len(spans.damaged), 'damaged part')} of the recording could not be sent.")
    keep_table(folder)
    kept = ["Nothing is lost: send again later."] if problems else []
    if lines := [*dict.fromkeys(problems), *kept, *sender.shortfalls()]:
        raise UserError("\n".join(lines))


def _send_all(late: LateSender, signal: Signal) -> Refused | None:
    """Send one signal for as long as some requests get through, and return the last refusal."""
    backlog, pauses_s, has_waited = late.sender.backlogs.get(signal), iter(_RETRY_PAUSES_S), False
    while True:
        sent = backlog and backlog.sent
        try:
            late.send(signal)
            return None
        except Claimed as claim:
            if not has_waited:
                warn(f"{claim}; waiting for it.")
            has_waited, pause_s = True, claim.retry_after_s or 0
        except Refused as refusal:
            pauses_s = iter(_RETRY_PAUSES_S) if backlog and backlog.sent != sent else pauses_s
            usual_s, asked_s = next(pauses_s, None), refusal.retry_after_s or 0
            if usual_s is None or refusal.kind != "passing" or asked_s > _LONGEST_PAUSE_S:
                return refusal
            pause_s = max(usual_s, asked_s)
        time.sleep(pause_s)


def _follow(late: LateSender, settings: Settings) -> None:
    has_leader = late.has_leader()
    due_s = {signal: 0.0 for signal in SIGNALS if signal in late.sender.places}
    try:
        while not has_leader or late.leader_is_running():
            late.close_what_was_left()
            for signal in [signal for signal, at_s in due_s.items() if at_s <= time.monotonic()]:
                pause_s = settings.metric_interval_s if signal == "metrics" else 0
                try:
                    late.send(signal, again=False)
                except Refused as refusal:
                    pause_s = max(pause_s, 5 * _FOLLOW_EVERY_S, refusal.retry_after_s or 0)
                    is_optional = refusal.kind == "unsupported" and signal != "traces"
                    if not (is_optional or isinstance(refusal, Claimed)):
                        warn_once("endpoint", f"{refusal}. Still trying.")
                due_s[signal] = time.monotonic() + pause_s
            time.sleep(_FOLLOW_EVERY_S)
    except KeyboardInterrupt:
        pass  # The way to end it. One last round follows.
