"""Spells out what a script runs by ``eval`` or by a variable, so that the rules see those programs."""

import re
from collections.abc import Sequence

from otel_wf.shell.command_line import script_of, unwrapped
from otel_wf.shell.grammar import SetVariable, SimpleCommand, events_in

EVAL = "eval"
_VARIABLE = r"\$(\w+)|\$\{(\w+)\}"
_ONLY_A_VARIABLE = r"\$[\w@{][^/]*"
_AS_BYTES = "surrogateescape"  # The grammar counts in bytes.
_MOST_CHARACTERS = 100_000


def through_evals(arguments: Sequence[str]) -> Sequence[str]:
    """Replace each ``eval`` by its text. What the script does not show is left as a bare ``eval``."""
    script = script_of(unwrapped(arguments))
    if script is None or not re.search(r"eval|\$", script):
        return arguments
    known: dict[str, str] = {}
    unused: set[str] = set()
    source, pieces, position = script.encode(errors=_AS_BYTES), [], 0

    def expanded(text: str) -> str:
        return re.sub(_VARIABLE, lambda use: known.get(use[1] or use[2], use[0]), text)[:_MOST_CHARACTERS]

    for event in events_in(script):
        if isinstance(event, SetVariable):
            name, value = event.name, event.values[0] if len(event.values) == 1 else f"${event.name}"
            # Two values without an eval between them belong to two branches, and either may have been taken.
            is_unsure = name in unused and not re.search(rf"\$\{{?{re.escape(name)}\b", value)
            known[name] = f"${name}" if is_unsure else expanded(value)
            unused.add(name)
        elif isinstance(event, SimpleCommand) and event.words[0].value == EVAL:
            text = expanded(" ".join(word.value for word in event.words[1:]))
            unused.clear()
            if re.match(r"\s*[^\s$`]", text) and event.words[0].start >= position:
                pieces += [source[position : event.words[0].start], f"{{ {text}\n}}".encode(errors=_AS_BYTES)]
                position = event.words[-1].end
        elif isinstance(event, SimpleCommand) and re.fullmatch(_ONLY_A_VARIABLE, event.words[0].value):
            word, text = event.words[0], expanded(event.words[0].value)
            if word.start >= position:
                text = text if re.match(r"\s*[\w./]", text) else EVAL
                pieces += [source[position : word.start], text.encode(errors=_AS_BYTES)]
                position = word.end
    spelt_out = b"".join((*pieces, source[position:])).decode(errors=_AS_BYTES)
    return [spelt_out if word == script else word for word in arguments]
