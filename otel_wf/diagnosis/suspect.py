"""Explains a command that passed although a program inside it failed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from otel_wf.base.text import signal_name
from otel_wf.conventions import causes
from otel_wf.conventions.journal_only import IN_A_PIPE, IN_A_SUBSTITUTION, IN_A_WORD, IN_BACKGROUND, NOT_LAST
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.failure import Failure
from otel_wf.diagnosis.phrases import quoted, sentences, who
from otel_wf.shell.statuses import Loss

_WHY_IT_PASSED = {
    IN_A_PIPE: "a pipe has only its last stage's status",
    NOT_LAST: "the script went on to its next command",
    IN_A_SUBSTITUTION: "bash turns `set -e` off inside `$(...)`",
    IN_A_WORD: "a command that only fills in an argument has no say in the status",
    IN_BACKGROUND: "nothing asked for the status of a command in the background",
}
_OPTIONS = {NOT_LAST: "e", IN_A_PIPE: "o pipefail"}
_REWRITES = {
    IN_A_WORD: "Run that command on a line of its own, into a variable or a file.",
    IN_BACKGROUND: "Keep its PID from $!, and `wait` for that.",
}


class UnseenFailure(NamedTuple):
    """What a worker found inside a command that passed."""

    programs: Sequence[str]  # The one that failed, or all that may have.
    lost_by: Sequence[Loss]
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
    losses = [Loss(*each) for each in unseen.lost_by]  # JSON has made lists of them.
    reasons = " and ".join(dict.fromkeys(_WHY_IT_PASSED[loss.way] for loss in losses))
    quote = quoted(facts, unseen.line) if unseen.line else None
    evidence = (
        f"{who(facts._replace(program=program, candidates=candidates))} {ending}.",
        *([str(quote)] if quote else ()),
        f"The command passed{f', since {reasons}' if reasons else ''}. What it wrote is probably cut short.",
    )
    fixes = ", ".join(
        fix for shell in sorted({loss.shell for loss in losses}) for fix in _fixes(shell, losses)
    )
    advice = sentences(
        "Do not trust this task's outputs.",
        failure.advice if failure.reason or failure.cause not in (causes.EXIT_STATUS, causes.CRASH) else "",
        *(text for way, text in _REWRITES.items() if any(loss.way == way for loss in losses)),
        f"{fixes[0].upper()}{fixes[1:]}, and make them again." if fixes else "Then make them again.",
    )
    failure = failure._replace(program=program, candidates=candidates, hidden=True)
    return failure._replace(evidence=evidence, advice=advice, wording=quote.wording if quote else "")


def _fixes(shell: str, losses: Sequence[Loss]) -> Iterator[str]:
    """Yield the changes that one shell's script needs. An inner shell inherits no option."""
    script = (
        f"the script of the inner `{shell}`" if " -c" in shell else f"`{shell}`" if shell else "its script"
    )
    flags = [f"-{flag}" for way, flag in _OPTIONS.items() if Loss(way, shell) in losses]
    lines = [f"set {' '.join(flags)}"] if flags else []
    lines += ["shopt -s inherit_errexit"] if Loss(IN_A_SUBSTITUTION, shell) in losses else []
    if lines:
        yield f"begin {script} with `{'; '.join(lines)}`"
    for way, flag in _OPTIONS.items():
        if Loss(way, shell, is_turned_off=True) in losses:
            yield f"change `set +{flag}` in {script} to `set -{flag}`"
