"""Carries a job's assignment to its worker, as a ``--context`` argument that also loads our bundle there.

The environment will not do: some batch systems drop it, and the leader's own overwrites it. Toil unpickles
the argument just before it calls ``workerScript``. ``otel_wf.pth`` knows its start, and then does nothing.
"""

import base64
import json
import pickle
import zlib
from functools import lru_cache
from typing import Any

from otel_wf.base.bundle import LOADER
from otel_wf.base.guard import guard
from otel_wf.recording.assignment import Assignment

PREFIX = base64.b64encode(b"Votel-wf\n").decode()  # A pickle's string, which the rest of the pickle ignores.
_PATIENCE_S = 30
# The job store is known only once workerScript is called.
_ENTER = f"""{LOADER}
def first(store, *args, **kwargs):
 def read(name):
  import threading
  found = []
  def work():
   try:
    with store.read_shared_file_stream(name) as file: found.append(file.read())
   except Exception as error: found.append(error)
  thread = threading.Thread(target=work, name=name, daemon=True)
  thread.start()
  thread.join({_PATIENCE_S})
  if not found: raise TimeoutError("the job store did not answer")
  if isinstance(found[0], Exception): raise found[0]
  return found.pop()
 worker.workerScript = plain
 load(read, name, None, given)
 return worker.workerScript(store, *args, **kwargs)
import sys
worker = sys.modules.get("toil.worker")
if plain := getattr(worker, "workerScript", None): worker.workerScript = first
"""
_UNPACK = "exec(__import__('zlib').decompress(code)) or __import__('contextlib').nullcontext()"

# Under --debugWorker the leader runs the job in its own process, and ignores the argument.
in_process: Assignment | None = None


def with_assignment(command: str, assignment: Assignment | None, store: Any) -> str:
    """Add an assignment to a worker's command. With none, the argument only patches Toil there."""
    values = {"given": assignment and json.dumps(assignment, separators=(",", ":"))}
    with guard("putting the workers' code in the job store"):  # If that fails, the next job tries again.
        values.update(_shipped(store))
    if "code" not in values:
        return command

    class Context:
        def __reduce__(self) -> tuple[Any, ...]:
            return eval, (_UNPACK, values)

    return f"{command} --context {PREFIX}{base64.b64encode(pickle.dumps(Context(), 3)).decode()}"


@lru_cache(maxsize=1)
def _shipped(store: Any) -> dict[str, Any]:
    """Put the bundle in the job store, before the first worker starts."""
    from otel_wf.base.bundling import bundle_of

    bundle = bundle_of("toil")
    for name, content in bundle.files.items():
        with store.write_shared_file_stream(name) as file:
            file.write(content)
    return {"name": bundle.name, "code": zlib.compress(_ENTER.encode(), 9)}
