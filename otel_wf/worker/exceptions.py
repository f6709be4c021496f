"""An exception as span attributes."""

import traceback
from collections.abc import Iterator, Mapping

from otel_wf.conventions import attributes as attr
from otel_wf.recording.span import Value
from otel_wf.redaction import Redactor

_MOST_CHARACTERS = 16_000


class ReportedError(Exception):
    """Stands for the failure of a program in another language."""

    def __init__(self, facts: Mapping[str, Value]) -> None:
        super().__init__()
        self.facts = facts


def chain_of(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def exception_facts(error: BaseException, redactor: Redactor) -> dict[str, Value]:
    if isinstance(error, ReportedError):
        return {
            k: redactor.text(v)[:_MOST_CHARACTERS] if isinstance(v, str) else v
            for k, v in error.facts.items()
        }
    # A runner may turn errors into SystemExit, which says nothing.
    telling = next((each for each in chain_of(error) if not isinstance(each, SystemExit)), error)
    stack = "".join(traceback.format_exception(error))[-2 * _MOST_CHARACTERS :]
    message = (_usage_error(telling) or str(telling))[: 2 * _MOST_CHARACTERS]
    return {
        attr.EXCEPTION_TYPE: type(telling).__qualname__,
        # Cut again after redacting, so that no half of a secret is left at the edge.
        attr.EXCEPTION_MESSAGE: redactor.text(message)[:_MOST_CHARACTERS],
        attr.EXCEPTION_STACKTRACE: redactor.text(stack)[-_MOST_CHARACTERS:],
    }


def _usage_error(error: BaseException) -> str | None:
    """Find argparse's complaint, since it prints that and exits with no more than a status."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__) if isinstance(error, SystemExit))
    own = (f for f in frames if f.f_globals.get("__name__") == "argparse" and f.f_code.co_name == "error")
    return next((frame.f_locals.get("message") for frame in own), None)
