"""Names a pipeline, and finds a task's step, label and hash."""

from pathlib import PurePosixPath


def step_and_label(name: str) -> tuple[str, str | None]:
    """Split a name such as "ALIGN (s1)". A number is no label, since Nextflow numbers tasks without a tag."""
    step, _, rest = name.partition(" (")
    tag = rest.removesuffix(")")
    return step, None if tag.isdecimal() else tag or None


def workflow_name(project: str) -> str:
    """Name a pipeline by its absolute path or its repository. Most scripts are called main.nf."""
    path = PurePosixPath(project.removesuffix(".git"))
    return (path.parent.name if path.name == "main.nf" else path.name.removesuffix(".nf")) or "pipeline"


def short_hash(folder: str) -> str:
    """Give the start of a work folder's name, as "ab/cdef12", by which the log knows its task."""
    path = PurePosixPath(folder)
    return f"{path.parent.name}/{path.name[:6]}"
