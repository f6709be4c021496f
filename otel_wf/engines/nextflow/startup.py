"""Writes the file that BASH_ENV names while Nextflow runs."""

import os
import shlex
import sys
from pathlib import Path

from otel_wf.base.bundle import loader_from
from otel_wf.base.bundling import bundle_in

_MONITOR = "from otel_wf.engines.nextflow.monitor import main; main(*sys.argv[1:])"


def write_startup(tickets: Path, users_file: str | None) -> str:
    """Write the file beside the tickets, and return the value for BASH_ENV. ``users_file`` is its old one."""
    loader = loader_from(str(tickets.parent), bundle_in(tickets.parent, "nextflow"))
    # A task's Conda environment or modules may set PYTHONPATH and PYTHONHOME for another Python.
    program = f"import sys; sys.path += {[*filter(os.path.isabs, sys.path)]!r}\n{loader}{_MONITOR}"
    python, arguments = shlex.quote(sys.executable), shlex.join(["-I", "-S", "-c", program, str(tickets)])
    monitor = f'local python={python}; [[ -x $python ]] || python=python3; exec "$python" {arguments} "$@"'
    theirs = '"' + (users_file or "").replace('"', '\\"') + '"'  # bash expands it as if between these.
    reading = (
        f"export BASH_ENV={shlex.quote(users_file)}; [[ ! -r {theirs} ]] || . {theirs}" if users_file else ":"
    )
    own_lines = Path(__file__).with_name("start.bash").read_text()
    # Outside a function, where `declare` in the user's file would make a variable local.
    own_lines = own_lines.replace("\notel_wf_read_users_file\n", f"\n{reading}\n")
    path = tickets / "start.bash"
    path.write_bytes(os.fsencode(f"otel_wf_monitor() {{ {monitor}; }}\n{own_lines}"))
    ours = shlex.quote(str(path))
    if users_file:  # A node that does not see our file must still read theirs, which is often Lmod's.
        return f"$(if [ -r {ours} ]; then printf %s {ours}; else printf %s {theirs}; fi)"
    return "".join("\\" + each if each in "$`\\" else each for each in str(path))
