import json
import os
from collections import Counter

import pytest
from click.testing import CliRunner

from otel_wf.cli.main import main
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording import format_2
from tests.support.leader import start_session
from tests.support.synthetic import handmade_run, synthetic_run, task_span
from tests.support.workspace import wait_for


def status(run, *arguments):
    result = CliRunner().invoke(main, ["status", str(run.folder.path), *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    return synthetic_run(tmp_path_factory.mktemp("runs"), 400, leader="alive")


def test_it_lists_queued_running_and_failed_work(live):
    (now,) = json.loads(status(live, "--json").stdout)
    assert now["status"] == "running"
    assert (now["leader"]["pid"], now["leader"]["dead"]) == (os.getpid(), False)
    assert now["counts"] == Counter(attempt.status for attempt in live.attempts)
    for kind in (kinds.RUNNING, kinds.QUEUED, kinds.FAILED):
        assert sorted(row["name"] for row in now[kind]) == sorted(
            a.name for a in live.attempts if a.status == kind
        )
    assert all(row["queue_s"] > 0 for row in now["queued"])


def test_a_running_task_has_its_host_command_memory_and_sign_of_life(live):
    oldest = min((a for a in live.attempts if a.status == kinds.RUNNING), key=lambda a: a.start_s)
    memory_bytes = live.recording().curves()[oldest.id][-1].memory_bytes
    line = next(line for line in status(live).stdout.splitlines() if line.startswith(oldest.name))
    for expected in (
        oldest.host,
        f"{memory_bytes / 2**30:.1f} GiB",
        " ago",
        oldest.step.command.format(oldest.sample),
    ):
        assert expected in line


def test_a_long_list_is_cut_unless_all_is_asked_for(live):
    running = [attempt.name for attempt in live.attempts if attempt.status == kinds.RUNNING]
    assert f"and {len(running) - 20} more" in status(live).stdout
    in_full = status(live, "--all").stdout
    assert all(name in in_full for name in running)


def test_a_job_with_no_batch_id_waits_for_the_scheduler_only_if_it_goes_to_one(tmp_path):
    session = start_session(tmp_path)
    for step, is_remote in (("near", False), ("far", True)):
        session.jobs.issue(step, {attr.STEP: step, attr.BATCH_SYSTEM: "any"}, on_other_host=is_remote)
    try:
        wait_for(lambda: len(json.loads(status(session, "--json").stdout)[0]["queued"]) == 2, "both jobs")
        (now,) = json.loads(status(session, "--json").stdout)
    finally:
        session.finish(None)
    assert {row["step"]: row["why"] for row in now["queued"]} == {
        "near": "no worker has begun it on the leader's host",
        "far": "it has no ID from the scheduler yet",
    }


def test_it_says_when_the_leader_is_dead(tmp_path):
    run = synthetic_run(tmp_path, 60, leader="dead")
    text = status(run).stdout
    assert "The leader is dead" in text and "on login1 was last seen 1h 0" in text
    assert "cancelled" in text
    (now,) = json.loads(status(run, "--json").stdout)
    assert (now["status"], now["leader"]["dead"]) == ("failed", True)


@pytest.mark.parametrize("leader", ["alive", "ended"])
def test_it_does_not_parse_the_tasks_that_succeeded(tmp_path, monkeypatch, leader):
    run, parsed, decode = (
        synthetic_run(tmp_path, 1000, leader=leader, curve_points=2),
        [],
        format_2._decode_body,
    )
    monkeypatch.setattr(format_2, "_decode_body", lambda line: parsed.append(line) or decode(line))
    status(run)
    assert parsed and not any(
        b"\xa7success" in bytes(raw) and b"wf.job.retry" not in bytes(raw) for raw in parsed
    )


def test_an_empty_run_says_so(tmp_path):
    assert "It has recorded no tasks yet." in status(handmade_run(tmp_path)).stdout


def test_escape_codes_are_shown_not_obeyed(tmp_path):
    run = handmade_run(tmp_path, task_span("\x1b[2J", error="x"), workflow="\x1b]0;title\x07")
    text = status(run).stdout
    assert "\\x1b[2J" in text and "\\x1b]0;title\\x07" in text


def test_damage_is_reported_and_the_rest_is_counted(tmp_path):
    run = synthetic_run(tmp_path, 30)
    with run.folder.records("spans")[-1].open("ab") as file:
        file.write(b"not a span\n")
    result = status(run, "--json")
    assert sum(json.loads(result.stdout)[0]["counts"].values()) == 30
    assert "1 damaged part" in result.stderr
