"""Other runs of the same workflow, beside a run's folder."""

import contextlib
from collections.abc import Iterator

from otel_wf.base.errors import UserError
from otel_wf.recording.folder import RunFolder, list_runs
from otel_wf.recording.reader import Recording


def earlier_runs(folder: RunFolder) -> Iterator[Recording]:
    """List the earlier runs of the same workflow, the latest first."""
    own = folder.info()
    for other in reversed(list_runs(folder.path.parent)):
        with contextlib.suppress(UserError):  # A later release has written it.
            info = other.info()
            is_alike = (info.workflow, info.engine) == (own.workflow, own.engine)
            if is_alike and other != folder and info.created_ns <= own.created_ns:
                yield Recording(other)
