"""Makes an incident as a user would, and reads what `shrink` leaves of it."""

import json
import os
import tarfile
from pathlib import Path

from otel_wf.incidents.manifest import read_manifest


def fail(workspace, command, *options, status="fail", **how):
    """Run a shell string under `exec`, and return its incident."""
    run = os.urandom(4).hex()
    workspace.cli("exec", "--run", run, *options, "--", "bash", "-c", command, status=status, **how)
    (manifest,) = workspace.path.glob(f".otel-wf/{run}/incidents/*/manifest.json")
    return {"id": manifest.parent.name, "run": run, "path": str(manifest.parent)}


def shrink(workspace, name, *options, **how):
    """The row, with what was said under "said"."""
    done = workspace.cli("shrink", name, "--json", *options, **how)
    (row,) = json.loads(done.stdout)
    return {**row, "said": done.stderr}


def records(row):
    """What is left of each input that has records."""
    left = (each for each in row["inputs"] if each["format"] and not each["removed"])
    return {os.path.basename(each["path"]): each["records_after"] for each in left}


def files(row):
    entries = read_manifest(Path(row["path"])).inputs
    return {
        os.path.basename(e.path): e.stored and (Path(row["path"]) / e.stored).read_bytes() for e in entries
    }


def readme(workspace, row, *options):
    said = workspace.cli("pack", row["incident"], "-o", "bug.tar.gz", *options).stdout
    assert "still a person's data" in said
    with tarfile.open(workspace.path / "bug.tar.gz") as pack:
        (member,) = (each for each in pack if each.name.endswith("/README.txt"))
        return pack.extractfile(member).read().decode()


def check_replays(workspace, row):
    assert "The same " in workspace.cli("replay", row["incident"], status=None).stderr.splitlines()[-1]


def lines_with(count, **special):
    """Lines of numbers, but for those such as BAD=7."""
    words = {number: word for word, number in special.items()}
    return "".join(f"{words.get(number, number)}\n" for number in range(count))
