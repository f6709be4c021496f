"""An exception as span attributes."""

import traceback
from collections.abc import Iterator

from otel_wf.conventions import attributes as attr
from otel_wf.redaction import Redactor

_MOST_CHARACTERS = 16_000


def chain_of(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def exception_facts(error: BaseException, redactor: Redactor) -> dict[str, str]:
    # Toil's WDL runner turns errors into SystemExit, which says nothing.
    telling = next((each for each in chain_of(error) if not isinstance(each, SystemExit)), error)
    stack = "".join(traceback.format_exception(error))[-2 * _MOST_CHARACTERS :]
    message = str(telling)[: 2 * _MOST_CHARACTERS]
    return {
        attr.EXCEPTION_TYPE: type(telling).__qualname__,
        # Cut again after redacting, so that no half of a secret is left at the edge.
        attr.EXCEPTION_MESSAGE: redactor.text(message)[:_MOST_CHARACTERS],
        attr.EXCEPTION_STACKTRACE: redactor.text(stack)[-_MOST_CHARACTERS:],
    }
