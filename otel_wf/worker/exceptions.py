"""An exception as span attributes."""

import re
import traceback
from collections.abc import Iterator, Mapping

from otel_wf.conventions import attributes as attr, journal_only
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
    # Toil's WDL runner turns errors into SystemExit, which says nothing.
    telling = next((each for each in chain_of(error) if not isinstance(each, SystemExit)), error)
    stack = "".join(traceback.format_exception(error))[-2 * _MOST_CHARACTERS :]
    message = (_usage_error(telling) or str(telling))[: 2 * _MOST_CHARACTERS]
    return {
        attr.EXCEPTION_TYPE: type(telling).__qualname__,
        # Cut again after redacting, so that no half of a secret is left at the edge.
        attr.EXCEPTION_MESSAGE: redactor.text(message)[:_MOST_CHARACTERS],
        attr.EXCEPTION_STACKTRACE: redactor.text(stack)[-_MOST_CHARACTERS:],
        **({journal_only.PLACE: redactor.text(place)} if (place := _place_of(error)) else {}),
    }


def _usage_error(error: BaseException) -> str | None:
    """argparse prints its complaint, and exits with no more than a status."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__) if isinstance(error, SystemExit))
    return next(
        (
            f.f_locals.get("message")
            for f in frames
            if f.f_globals.get("__name__") == "argparse" and f.f_code.co_name == "error"
        ),
        None,
    )


def _place_of(error: BaseException) -> str | None:
    """miniwdl's and Snakemake's errors know their line in the workflow's own document."""
    for each in chain_of(error):
        library, fields = type(each).__module__.partition(".")[0], vars(each)
        if library == "WDL" and (position := fields.get("pos")):
            return f"{position.uri}, line {position.line}"
        if library.startswith("snakemake") and (rule := fields.get("rule")) is not None:
            lines = re.findall(r'File "(.+)", line (\d+)', str(each))
            file, line = lines[-1] if lines else (rule.snakefile, rule.lineno)
            return f"{file}, line {line}, in rule {rule.name}"
    return None
