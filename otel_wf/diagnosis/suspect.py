"""Explains a command that passed although a program inside it failed."""

from collections.abc import Sequence
from typing import NamedTuple

from otel_wf.base.text import signal_name
from otel_wf.conventions import causes
from otel_wf.conventions.journal_only import IN_A_PIPE, IN_A_WORD, IN_BACKGROUND, NOT_LAST
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.failure import Failure
from otel_wf.diagnosis.phrases import quoted, sentences, who

_WHY_IT_PASSED = {
    IN_A_PIPE: "a pipe has only its last stage's status",
    NOT_LAST: "the script went on to its next command",
    IN_A_WORD: "a command that only fills in an argument has no say in the status",
    IN_BACKGROUND: "nothing asked for the status of a command in the background",
}
_OPTIONS = {
    (IN_A_PIPE,): "set -o pipefail",
    (NOT_LAST,): "set -e",
    (IN_A_PIPE, NOT_LAST): "set -e -o pipefail",
}
_REWRITES = {
    IN_A_WORD: "Run that command on a line of its own, into a variable or a file.",
    IN_BACKGROUND: "Keep its PID from $!, and `wait` for that.",
}


class UnseenFailure(NamedTuple):
    """What a worker found inside a command that passed."""

    programs: Sequence[str]  # The one that failed, or all that may have.
    lost_by: Sequence[str]  # What kept its status from failing the script.
    returncode: int | None = None  # As Popen gives it, where it is known.
    line: str | None = None  # With which it gave up.


def as_suspect(facts: Facts, unseen: UnseenFailure) -> Failure:
    """Find the cause as if that program had been the whole command, and say why nothing noticed."""
    from otel_wf.diagnosis.rules import diagnose

    code, names = unseen.returncode, tuple(unseen.programs)
    signal = signal_name(-code) if code and code < 0 else None
    alone = facts._replace(arguments=names[:1], signal=signal, exit_code=None if signal else code or 1)
    failure = diagnose(
        alone._replace(stderr=unseen.line, stage_logs=(), stage_ends=(), lost_stages=(), runtime=None)
    )
    program, candidates = (names[0], ()) if len(names) == 1 else (None, names)
    ending = f"died of {signal}" if signal else f"exited with status {code}" if code else "failed"
    evidence = (
        f"{who(facts._replace(program=program, candidates=candidates))} {ending}.",
        *([quoted(facts, unseen.line)] if unseen.line else ()),
        f"The command passed, since {' and '.join(map(_WHY_IT_PASSED.__getitem__, unseen.lost_by))}. "
        "What it wrote is probably cut short.",
    )
    options = _OPTIONS.get(tuple(way for way in (IN_A_PIPE, NOT_LAST) if way in unseen.lost_by))
    advice = sentences(
        "Do not trust this task's outputs.",
        failure.advice if failure.reason or failure.cause not in (causes.EXIT_STATUS, causes.CRASH) else "",
        *(_REWRITES.get(way, "") for way in unseen.lost_by),
        f"Begin its script with `{options}`, and make them again." if options else "Then make them again.",
    )
    return failure._replace(
        program=program, candidates=candidates, evidence=evidence, advice=advice, hidden=True
    )
