"""The pipelines of tests/importing/pipeline, and what tests of their imports share."""

import os
import shutil
import tarfile
from pathlib import Path

PIPELINE = Path(__file__).parents[1] / "importing/pipeline"
SECRET = "PLANTED7hq2Lx9"


def with_pipeline(workspace):
    """Put the pipelines and their data in the workspace's folder "launch", and return that."""
    shutil.copytree(PIPELINE, home := workspace.path / "launch")
    for name, text in {
        "good.txt": "good",
        "bad.txt": "bad",
        "index/part.1": "part",
        "other.txt": "x",
    }.items():
        workspace.write(f"launch/data/{name}", text + "\n")
    owner = workspace.path.stat()
    for path in (home, *home.rglob("*")):
        os.chown(path, owner.st_uid, owner.st_gid)
    return home


def state_of(folder):
    """All that a write below the folder would change."""
    return {path: path.lstat().st_ctime_ns for path in (folder, *folder.rglob("*"))}


def by_step(rows):
    return {row["step"].rpartition(".")[2]: row for row in rows}


def packed(workspace, incident):
    """The files in an incident's pack, by their names alone."""
    workspace.cli("pack", incident, "-o", pack := workspace.path / f"{incident}.tar.gz")
    with tarfile.open(pack) as archive:
        return {Path(each.name).name for each in archive} - {"manifest.json", "README.txt", "replay.sh"}


def replayed(workspace, incident, **how):
    """The verdict of a replay."""
    return workspace.cli("replay", incident, status=None, **how).stderr.strip().splitlines()[-1]
