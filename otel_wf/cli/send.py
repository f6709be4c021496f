import time

import click

from otel_wf.cli.common import echo, run_argument, warn
from otel_wf.delivery.endpoint import parse_endpoint
from otel_wf.delivery.transport import Refused
from otel_wf.errors import UserError
from otel_wf.guard import warn_once
from otel_wf.leader.late_send import LateSender
from otel_wf.recording.folder import find_run
from otel_wf.settings import Settings, read_settings
from otel_wf.text import counted

_FOLLOW_EVERY_S = 2.0
_RETRY_PAUSES_S = (1.0, 2.0)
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
    late = LateSender(folder, parse_endpoint(settings.endpoint or "", settings.otel), settings)
    if follow:
        _follow(late, settings)
    _send_all(late)
    sender = late.sender
    echo(f"Sent {counted(sender.sent_spans, 'span')} of run {folder.path.name} to {sender.endpoint}.")
    if not sender.takes_metrics:
        warn("no metrics were sent: the endpoint takes none, or OTEL_METRICS_EXPORTER is none.")
    if sender.damaged_lines:
        warn(f"{counted(sender.damaged_lines, 'damaged line')} of the recording could not be sent.")
    if sender.rejected_spans:
        raise UserError(f"the endpoint rejected {counted(sender.rejected_spans, 'span')}; its log says why.")


def _send_all(late: LateSender) -> None:
    for pause_s in (*_RETRY_PAUSES_S, None):
        try:
            late.send_spans()
            late.send_metrics()
            return
        except Refused as refusal:
            if (
                pause_s is None
                or refusal.kind != "passing"
                or (refusal.retry_after_s or 0) > _LONGEST_PAUSE_S
            ):
                sent = counted(late.sender.sent_spans, "span")
                raise UserError(
                    f"{refusal}\n{sent} went through. Nothing is lost: send again later."
                ) from None
            time.sleep(max(pause_s, refusal.retry_after_s or 0))


def _follow(late: LateSender, settings: Settings) -> None:
    has_leader, metrics_due_s = late.has_leader(), 0.0
    try:
        while not has_leader or late.leader_is_running():
            pause_s = _FOLLOW_EVERY_S
            try:
                late.send_spans()
                if time.monotonic() >= metrics_due_s:
                    metrics_due_s = time.monotonic() + settings.metric_interval_s
                    late.send_metrics()
            except Refused as refusal:
                warn_once("endpoint", f"{refusal}. Still trying.")
                pause_s = max(5 * pause_s, refusal.retry_after_s or 0)
            time.sleep(pause_s)
    except KeyboardInterrupt:
        pass  # The way to end it. One last round follows.
