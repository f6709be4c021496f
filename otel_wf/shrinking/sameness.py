"""Tells whether a try failed as the whole inputs do, in the terms of a replay's verdict."""

import re
from collections.abc import Iterable, Sequence

import msgspec

from otel_wf.replay.messages import fault_lines, not_said
from otel_wf.replay.running import Frame

STDERR, STDOUT = "stderr", "stdout"
# These only carry a crash out, for whoever gave them a bad pointer or called abort.
_RUNTIME_FILES = r"ld-|lib(?:c|m|pthread|gcc_s|stdc\+\+|c\+\+\w*|[a-z]+san)[.-]|$"
_RUNTIME_FUNCTIONS = r"_[_I]|(?:raise|abort|pthread_kill|malloc_printerr|malloc|free|std::terminate)\b"


class Ending(msgspec.Struct, frozen=True):
    """How one run of the command ended."""

    status: int
    signal: str | None
    said: dict[str, str]  # The ends of its streams, and of its logs by their paths.
    # The failed program and its own status, where a shell or gdb told. What follows it in a pipe
    # complains of less or more as its input shrinks, and is not compared.
    program: tuple[str, int] | None = None
    backtrace: tuple[Frame, ...] = ()

    @property
    def states_a_fault(self) -> bool:
        return any(self.fault_lines(text) for text in self.said.values())

    def fault_lines(self, text: str) -> list[str]:
        # A signal cuts the output off anywhere, so the last line says nothing of it.
        return fault_lines(text, only_statements=bool(self.signal))


def is_same(known: Ending, new: Ending, removed_names: Iterable[str] = ()) -> bool:
    """True for the same ending, place and stated fault. Paths may differ, but not be a removed file's."""
    if known.program != new.program or _place(known.backtrace) != _place(new.backtrace):
        return False
    if known.program is None and (known.status, known.signal) != (new.status, new.signal):
        return False
    for stream, then in known.said.items():
        now = new.said.get(stream, "")
        lines = known.fault_lines(now)
        if not_said(known.fault_lines(then), now) or not_said(lines, then):
            return False
        if any(name in line and name not in then for name in removed_names for line in lines):
            return False
    return True


def culprit_of(backtrace: Sequence[Frame]) -> Frame | None:
    """Find the innermost call that is not the language's runtime."""
    own = (
        frame
        for frame in backtrace
        if not (re.match(_RUNTIME_FILES, frame.file) or re.match(_RUNTIME_FUNCTIONS, frame.function or ""))
    )
    return next(own, None)


def _place(backtrace: Sequence[Frame]) -> tuple[object, ...] | None:
    """Say where a crash was. Without symbols the function is not known, and the very address must agree."""
    frame = culprit_of(backtrace)
    return frame and (frame.file, frame.function or frame.offset, frame == backtrace[0])


def described(frame: Frame) -> str:
    address = f"{frame.file or '?'}+{frame.offset:#x}"
    return f"{frame.function} ({frame.line or address})" if frame.function else address
