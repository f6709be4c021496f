"""One call of ``shrink``: it checks the failure, cuts until it is done or stopped, and checks again."""

import fcntl
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from otel_wf.base.errors import UserError
from otel_wf.base.units import format_size
from otel_wf.incidents.copying import disk_bytes
from otel_wf.incidents.manifest import MANIFEST_FILE, Incident
from otel_wf.incidents.shrunk import tries
from otel_wf.replay.layout import make_private, plain_path_to
from otel_wf.shrinking.best import WORK_FOLDER, Best
from otel_wf.shrinking.checks import check_at_first, check_at_last
from otel_wf.shrinking.cuts import Candidate
from otel_wf.shrinking.passes import Passes
from otel_wf.shrinking.processes import TooSlow
from otel_wf.shrinking.survey import UNKNOWN_FORM, Survey
from otel_wf.shrinking.trials import Trials, key_of, remove_tree

Stop = Literal["done", "out of time", "interrupted"]
_MOST_NOTES = 10


class Options(NamedTuple):
    keep: frozenset[str]  # Inputs' paths.
    only: frozenset[str]
    jobs: int
    max_time_s: float
    protection: Sequence[str]
    memory_bytes: int  # What all tries at once may take.
    copy_limit_bytes: int  # For inputs that the run did not save.


def shrink(
    original: Incident, home: Path, folder: Path, new_id: str, options: Options, say: Callable[[str], None]
) -> tuple[Best, Stop]:
    """Make the incident in ``folder``, or go on with the one that is there."""
    end_s = time.monotonic() + options.max_time_s
    with _working_in(folder) as work:
        best = Best(original, home, folder, new_id)
        survey = Survey(original, home, best)
        trials = Trials(best, work, survey.runtimes, options.protection, say, end_s)
        try:
            _shrink(original, survey, trials, options)
        except (KeyboardInterrupt, TooSlow) as error:
            stop: Stop = "out of time" if isinstance(error, TooSlow) else "interrupted"
            if not (folder / MANIFEST_FILE).exists():
                raise UserError(f"{stop} before the first try. Nothing was made.") from None
            return Best(original, home, folder, new_id), stop
    return best, "done"


def _shrink(original: Incident, survey: Survey, trials: Trials, options: Options) -> None:
    best, say = trials.best, trials.say
    survey.load_pysam(survey.kept(options.keep, options.only))
    _check_room(best, options.jobs)
    say(f"Going on after {tries(best.shrunk.tries)}." if best.is_saved else "Checking that it fails again.")
    best.shrunk.minimal = False
    peak_bytes = max(check_at_first(trials), original.usage.peak_memory_bytes or 0, 1)
    trials.jobs = max(1, min(options.jobs, options.memory_bytes // peak_bytes))
    if trials.jobs < options.jobs:
        room = f"A try takes {format_size(peak_bytes)}, and {format_size(options.memory_bytes)} is free"
        say(f"note: --jobs is {trials.jobs}. {room}.")
    say("Counting the records.")
    survey.count(trials.end_s)
    kept = survey.kept(options.keep, options.only)
    best.progress.tried[key_of(best.incident)] = True
    best.take(Candidate(best.incident, {}))
    passes = Passes(trials, survey, kept)
    passes.run()
    whole = [
        (path, why) for path, why in survey.why_whole.items() if path in best.entries and path not in kept
    ]
    for path, why in whole[:_MOST_NOTES]:
        say(f"note: {os.path.basename(path)} stays whole: {why}.")
    if trials.timed_out:
        say(f"note: {tries(trials.timed_out)} ran too long, and counted as another failure.")
    say("Checking what is left.")
    checked = check_at_last(trials, best.incident)
    best.shrunk.minimal = not passes.given_up and all(why == UNKNOWN_FORM for _, why in whole)
    best.take(Candidate(best.with_copies(checked, options.copy_limit_bytes), {}))


def _check_room(best: Best, jobs: int) -> None:
    """Refuse if the disk cannot hold the best and, for each job, a replay's copy and a candidate."""
    sources = filter(None, map(best.source_of, best.incident.inputs))
    needed_bytes = (1 + jobs) * sum(disk_bytes(source.stat()) for source in sources)
    free_bytes = shutil.disk_usage(best.folder).free
    if needed_bytes > free_bytes:
        fewer = ", or give fewer --jobs" if jobs > 1 else ""
        raise UserError(
            f"shrinking needs about {format_size(needed_bytes)}, and {best.folder.parent} has "
            f"{format_size(free_bytes)} free. Choose another place with --dir{fewer}."
        )


@contextmanager
def _working_in(folder: Path) -> Iterator[Path]:
    """Hold the folder against a second call, and yield a place in it that is removed afterwards."""
    make_private(folder)
    with (folder / ".gitignore").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"another `otel-wf shrink` is at work in {folder}") from None
        except OSError:  # Some clusters' file systems have no locks.
            pass
        remove_tree(work := folder / WORK_FOLDER)
        work.mkdir()
        plain = Path(plain_path_to(work))
        try:
            yield plain
        finally:
            remove_tree(work)
            if plain != work:
                remove_tree(plain.parent)
            if not (folder / MANIFEST_FILE).exists():
                remove_tree(folder)
