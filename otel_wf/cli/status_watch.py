"""``status --watch``: one screen, drawn again and again."""

import contextlib
import textwrap
import time
from collections.abc import Iterator, Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.live import Live
from rich.text import Text

from otel_wf.analysis.activity import WORKING
from otel_wf.analysis.live import LiveView
from otel_wf.analysis.orphans import orphan_lines
from otel_wf.base.text import for_terminal, one_line, shortened
from otel_wf.base.units import format_duration
from otel_wf.cli.common import Row, echo, table_lines
from otel_wf.cli.status_words import STEP_HEADINGS, headline, running_rows, step_rows
from otel_wf.recording.reader import Recording

_EVERY_S = 2.0
_SHARE_OF_A_CORE = 0.1
_RUNNING = ("TASK", "TIME", "ACTIVITY", "CPU", "MEMORY")
_WIDTH, _HEIGHT = 80, 40  # Where it is not on a terminal.


def keep_showing(recording: Recording, stall_after_s: float | None) -> None:
    console, views = Console(), _views(recording, stall_after_s)
    with contextlib.suppress(KeyboardInterrupt):
        if console.is_terminal:
            with Live(console=console, auto_refresh=False) as live:
                for now in views:
                    lines = screen(now, console.width, console.height - 1)
                    live.update(Text("\n".join(lines), no_wrap=True), refresh=True)
        else:
            for now in views:
                echo("\n".join(screen(now, _WIDTH, _HEIGHT)) + "\n")


def _views(recording: Recording, stall_after_s: float | None) -> Iterator[LiveView]:
    """Yield views until the run ends. One with no leader never does, since a task may yet join it."""
    has_run, digest = False, None
    while True:
        began_s = time.process_time()
        yield (now := LiveView(recording.again(), stall_after_s, digest=digest))
        has_run, digest = has_run or not now.state.ended_ns, now.digest
        if now.state.ended_ns and (now.state.leader or not has_run):
            return
        time.sleep(max(_EVERY_S, (time.process_time() - began_s) / _SHARE_OF_A_CORE))


def screen(now: LiveView, width: int, height: int) -> list[str]:
    lines = [part for line in headline(now) for part in textwrap.wrap(line, width, max_lines=3)]
    name_width = max(16, width - 44)
    worst_first = sorted(now.running, key=lambda item: item.activity == WORKING)
    running = running_rows(now, worst_first[:height], name_width)
    failures = [f"{shortened(step, 40)}: {n:,} {cause}" for (step, cause), n in now.failures.most_common()]
    waiting = [
        f"{shortened(w.step, 24)}: {w.jobs:,} for up to {format_duration(w.longest_s)}"
        + (f"; {w.reason}" if w.reason else "")
        for w in now.waiting()
    ]
    sections = [  # Each has a title, and then a line a row.
        [*orphan_lines(now.orphans)[:1], "  `otel-wf status` names them."],
        [
            "Needs a look",
            *(one_line(f"{shortened(i.task.title, 28)}: {text}") for i, _, text in now.concerns),
        ],
        _table(STEP_HEADINGS, step_rows(now, name_width - 6, height // 3)),
        ["Failed", *map(one_line, failures)],
        ["Queued", *map(one_line, waiting)],
        _table(_RUNNING, running) + [""] * (len(now.running) - len(running)),  # The rest are only counted.
    ]
    filled = [each for each in sections if each[1:]]
    for number, (title, *rows) in enumerate(filled):
        room = max(1, (height - len(lines)) // (len(filled) - number) - 2)
        shown = rows if len(rows) <= room else [*rows[: room - 1], f"... {len(rows) - room + 1:,} more"]
        lines += ["", title, *shown]
    return [_fitted(for_terminal(line), width) for line in lines[:height]]


def _table(headings: Sequence[str], rows: Sequence[Row]) -> list[str]:
    cells = ([row[heading] or "-" for heading in headings] for row in rows)
    return list(table_lines(headings, cells, right=headings[1:]))


def _fitted(line: str, width: int) -> str:
    return line if cell_len(line) <= width else set_cell_size(line, width - 1) + "…"
