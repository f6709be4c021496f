"""A node's Python that has all that the tests' own has, but for otel-wf and what only otel-wf needs."""

import sysconfig
import venv
from pathlib import Path

ONLY_OURS = ("otel_wf", "opentelemetry", "tree_sitter", "msgspec", "zstandard", "duckdb", "ftfy", "apprise")
PROGRAMS = {
    "_toil_worker": "toil.worker:main",
    "_toil_contained_executor": "toil.batchSystems.contained_executor:executor",
}


def bare_node(folder):
    """Make the virtualenv, and give its folder of programs. Put that first on PATH for Toil to use it."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(name in entry.name for name in ONLY_OURS):
            (site / entry.name).symlink_to(entry)
    for name, entry in PROGRAMS.items():
        module, function = entry.split(":")
        (folder / "bin" / name).write_text(
            f"#!{folder}/bin/python\nfrom {module} import {function}\nif __name__ == '__main__': {function}()\n"
        )
        (folder / "bin" / name).chmod(0o755)
    return folder / "bin"


def use_on_nodes(workspace, programs):
    workspace.env["PATH"] = f"{programs}:{workspace.env['PATH']}"
    return workspace
