"""Which job waited for which, and which attempt a job is on. It forgets what the engine has finished with."""

from collections.abc import Iterable

from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.span import Link, Span, SpanRef

# A gather may wait for 100,000 jobs. The last to finish are the ones that held it up.
MOST_DEPENDENCIES = 32


class JobHistory:
    """A job's ``key`` is its ID in the engine's store. Its ``identity`` differs if it was chained."""

    def __init__(self) -> None:
        self._failures: dict[str, Span] = {}
        self._waited_for: dict[str, list[SpanRef]] = {}
        self._last: dict[str, list[SpanRef]] = {}  # What a job's next successors will have waited for.
        self._returned: dict[str, list[SpanRef]] = {}  # The last jobs of its successors that are done.
        self._services: dict[str, tuple[SpanRef, ...]] = {}

    def issue(self, key: str, identity: str) -> tuple[int, list[Link]]:
        """Note a new attempt of a job, and return its number and links."""
        links = [Link(*span, kinds.DEPENDS_ON) for span in self._waited_for.pop(key, ())]
        links += [Link(*span, kinds.USES_SERVICE) for span in self._services.get(key, ())]
        failure = self._failures.pop(key, None)
        if failure is None:
            return 1, links
        # With another identity, the chain got further, and its last job has had one try.
        attempt = (failure.integer(attr.JOB_ATTEMPT) or 1) + 1 if failure.text(attr.JOB_ID) == identity else 2
        return attempt, [*links, Link(*failure.ref, kinds.RETRY_OF)]

    def failed(self, key: str, job: Span) -> None:
        """Note an attempt that did not pass, unless a later one of that job is known."""
        if job.start_ns >= self._failures.get(key, job).start_ns:
            self._failures[key] = job

    def ran(self, key: str, span: SpanRef) -> None:
        self._last[key] = [span]

    def serves(self, client: str, service: SpanRef) -> None:
        self._services[client] = (*self._services.get(client, ()), service)

    def follows(self, successor: str, predecessor: str) -> None:
        if predecessor in self._returned:
            self._last[predecessor] = self._returned.pop(predecessor)
        _extend(self._waited_for, successor, self._last.get(predecessor, ()))
        if predecessor in self._services:
            inherited = (*self._services.get(successor, ()), *self._services[predecessor])
            self._services[successor] = tuple(dict.fromkeys(inherited))

    def done(self, key: str, predecessors: Iterable[str]) -> None:
        """Note that a job and all below it have finished."""
        own = self._last.pop(key, [])
        last = self._returned.pop(key, own)
        self._services.pop(key, None)
        self._waited_for.pop(key, None)
        for predecessor in predecessors:
            _extend(self._returned, predecessor, last)


def _extend(lists: dict[str, list[SpanRef]], key: str, spans: Iterable[SpanRef]) -> None:
    lists[key] = list(dict.fromkeys([*lists.get(key, ()), *spans]))[-MOST_DEPENDENCIES:]
