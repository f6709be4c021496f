"""``status --watch``: one screen, drawn again and again."""

import contextlib
import textwrap
import time
from collections.abc import Iterator, Sequence
from operator import itemgetter

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.live import Live
from rich.text import Text

from otel_wf.analysis.activity import WORKING
from otel_wf.analysis.live import LiveView, Viewer
from otel_wf.analysis.orphans import orphan_lines
from otel_wf.analysis.running_rows import running_row
from otel_wf.base.short_names import shortened_apart
from otel_wf.base.text import for_terminal, one_line, shortened
from otel_wf.base.units import format_duration
from otel_wf.cli.common import echo
from otel_wf.cli.status_words import headline, step_rows

_EVERY_S = 2.0
_SHARE_OF_A_CORE = 0.1
_RUNNING = ("Time", "Activity", "CPU", "Memory")
_WIDTH, _HEIGHT = 80, 40  # Where it is not on a terminal.


def keep_showing(viewer: Viewer) -> None:
    console = Console()
    with contextlib.suppress(KeyboardInterrupt):
        if console.is_terminal:
            with Live(console=console, auto_refresh=False) as live:
                for now in _views(viewer):
                    lines = screen(now, console.width, console.height - 1)
                    live.update(Text("\n".join(lines), no_wrap=True), refresh=True)
        else:
            for now in _views(viewer):
                echo("\n".join(screen(now, _WIDTH, _HEIGHT)) + "\n")


def _views(viewer: Viewer) -> Iterator[LiveView]:
    """Yield views until the run ends. One with no leader never does, since a task may yet join it."""
    has_run = False
    while True:
        began_s = time.process_time()
        yield (now := viewer.view())
        has_run |= not now.state.ended_ns
        if now.state.ended_ns and (now.state.leader or not has_run):
            return
        time.sleep(max(_EVERY_S, (time.process_time() - began_s) / _SHARE_OF_A_CORE))


def screen(now: LiveView, width: int, height: int) -> list[str]:
    head = [part for line in headline(now) for part in textwrap.wrap(line, width, max_lines=3)]
    name_width = max(16, width - 44)
    failures = now.failures
    worst_first = sorted(now.running, key=lambda item: item.activity == WORKING)
    titles = shortened_apart((item.task.title for item in worst_first[:height]), name_width)
    running = [
        [titles[item.task.title], *(cell or "-" for cell in itemgetter(*_RUNNING)(running_row(now, item)))]
        for item in worst_first[:height]
    ]
    waiting = (
        f"{shortened(w.step, 24)}: {w.jobs:,} for up to {format_duration(w.longest_s)}"
        + (f"; {w.reason}" if w.reason else "")
        for w in now.waiting()
    )
    orphans = orphan_lines(now.orphans)
    sections = [  # Each with how many rows it has in all.
        ([*orphans[:1], "  `otel-wf status` names them."], 1 if orphans else 0),
        _listed("Needs a look", [f"{shortened(i.task.title, 28)}: {text}" for i, _, text in now.concerns]),
        _table(("STEP", "DONE", "RUNNING", "QUEUED", "FAILED"), step_rows(now, name_width - 6, height // 3)),
        _listed("Failed", [f"{shortened(s, 40)}: {n:,} {cause}" for (s, cause), n in failures.most_common()]),
        _listed("Queued", list(waiting)),
        (_table(("TASK", *map(str.upper, _RUNNING)), running)[0], len(now.running)),
    ]
    filled = [each for each in sections if each[1]]
    lines = head
    for number, ((title, *rows), count) in enumerate(filled):
        room = max(1, (height - len(lines)) // (len(filled) - number) - 2)
        shown = rows if count <= room else [*rows[: room - 1], f"... {count - room + 1:,} more"]
        lines += ["", title, *shown]
    return [_fitted(for_terminal(line), width) for line in lines[:height]]


def _listed(title: str, rows: list[str]) -> tuple[list[str], int]:
    return [title, *map(one_line, rows)], len(rows)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> tuple[list[str], int]:
    widths = [max(map(cell_len, column)) for column in zip(headings, *rows, strict=True)]
    lines = [
        "  ".join([set_cell_size(row[0], widths[0]), *map(str.rjust, row[1:], widths[1:])])
        for row in (headings, *rows)
    ]
    return lines, len(rows)


def _fitted(line: str, width: int) -> str:
    return line if cell_len(line) <= width else set_cell_size(line, width - 1) + "…"
