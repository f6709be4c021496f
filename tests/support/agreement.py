"""Every way to read a failure names the same cause, program and signal. Each test's runs are checked so."""

import html
import json
import re
import tempfile
from pathlib import Path

from click.testing import CliRunner
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from otel_wf.base.errors import UserError
from otel_wf.base.text import one_line
from otel_wf.cli.main import main
from otel_wf.conventions import attributes as attr
from otel_wf.delivery.sdk_records import readable_spans, sdk_resource
from otel_wf.recording.folder import list_runs
from otel_wf.recording.reader import Recording

MOST_BYTES = 5 * 10**5  # Larger recordings are generated, to test size.


def assert_failures_agree(directory):
    for folder in list_runs(directory):
        try:
            recording = Recording(folder)
        except UserError:
            continue  # Of a later format.
        is_small = sum(path.stat().st_size for path in folder.records("spans")) < MOST_BYTES
        if is_small and recording.state().status != "running" and recording.tasks(failed_only=True):
            _assert_agree(recording)


def _assert_agree(recording):
    def printed(*arguments):
        done = CliRunner().invoke(main, [*arguments, str(recording.folder.path)], catch_exceptions=False)
        return done.stdout

    def named(row):
        return row["cause"], row["program"], row["signal"]

    why, (status,), incidents = (
        json.loads(printed(each, "--json")) for each in ("why", "status", "incidents")
    )
    rows, saved = (
        {row["id"]: named(row) for row in status["failed"]},
        {row["id"]: named(row) for row in incidents},
    )
    spans = [span for span in recording.spans(failed_only=True) if not span.flag(attr.SECONDARY)]
    sent = {}
    request = encode_spans(readable_spans(spans, sdk_resource({}), recording.folder, send_text=True))
    for message in (span for each in request.resource_spans for span in each.scope_spans[0].spans):
        values = {pair.key: pair.value.string_value for pair in message.attributes}
        sent[message.span_id.hex()] = tuple(map(values.get, (attr.CAUSE, attr.FAILED_PROGRAM, attr.SIGNAL)))
    for span in (span for span in spans if span.span_id in rows):
        failure, incident = rows[span.span_id], span.text(attr.INCIDENT_ID)
        assert sent[span.span_id] == failure
        assert failure in [
            named(group) for group in why if group["step"] == (span.text(attr.STEP) or span.name)
        ]
        assert incident is None or saved.get(incident) == failure, (
            f"incident {incident} is missing or differs"
        )
        alike = [each for each in spans if incident and each.text(attr.INCIDENT_ID) == incident]
        assert {sent[each.span_id] for each in alike} <= {failure}
    with tempfile.TemporaryDirectory() as place:
        printed("report", "-o", f"{place}/report.html")
        page = Path(place, "report.html").read_text()
    cards = re.findall(r'(?s)<details class="card"[^>]*>\s*<summary>\s*<strong>(.*?)</summary>', page)
    for group, card in zip(why[:50], cards, strict=False):
        words = (group["cause"].replace("_", " "), group["program"], group["signal"])
        assert all(one_line(word, 80) in html.unescape(card) for word in words if word)
    assert len(cards) >= min(len(why), 50)
