"""A stored failure is grouped and rerun by its facts, and by its words only if an earlier release wrote it."""

from otel_wf.conventions import attributes as attr
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.failure import Failure
from otel_wf.diagnosis.rules import diagnose


def stored(stderr):
    return diagnose(Facts(kind="subprocess", exit_code=1, arguments=["tool"], stderr=stderr)).attributes()


def likeness(attributes):
    return Failure.of(attributes).likeness


ALIKE = [stored(f"tool: cannot parse line {n} of /data/S{n}.vcf") for n in (1, 2)]
OTHER = stored("tool: invalid sample name in /data/S1.vcf")


def test_failures_are_alike_by_the_programs_words_whatever_the_evidence_says():
    first, second, other = ({**each, attr.EVIDENCE: ("Es sagte etwas.",)} for each in (*ALIKE, OTHER))
    assert likeness(first) == likeness(second) != likeness(other)
    assert attr.WORDING in attr.FREE_TEXT


def test_a_failure_that_an_earlier_release_stored_is_grouped_with_the_same_one_of_today():
    for today in (*ALIKE, OTHER):
        earlier = {name: value for name, value in today.items() if name != attr.WORDING}
        assert today[attr.WORDING] and likeness(earlier) == likeness(today)


def test_whether_an_incident_replays_is_a_fact_and_was_once_the_start_of_its_command():
    assert Failure.of({attr.INCIDENT_REPLAY: "again 1", attr.INCIDENT_HAS_COMMAND: True}).replays
    assert not Failure.of(
        {attr.INCIDENT_REPLAY: "otel-wf replay 1", attr.INCIDENT_HAS_COMMAND: False}
    ).replays
    assert Failure.of({attr.INCIDENT_REPLAY: "otel-wf replay /runs/1"}).replays
    assert not Failure.of({attr.INCIDENT_REPLAY: "otel-wf debug-job store /runs/1"}).replays
