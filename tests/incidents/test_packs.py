import gzip
import io
import json
import tarfile
from pathlib import Path

import pytest

from tests.incidents.saved import save

FORMAT_1 = Path(__file__).parent.parent / "formats" / "pack-1.tar.gz"


@pytest.fixture
def pack(workspace):
    workspace.write("job/reads", "ACGT")
    workspace.write("job/copy", "ACGT")
    workspace.cli("pack", save(workspace, "cat", "reads", "copy", id="a1").id, "-o", "bug.tar.gz")
    return workspace.path / "bug.tar.gz"


def repack(pack, change=lambda name, content: content, extra=()):
    with tarfile.open(pack) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    with tarfile.open(pack, "w:gz") as archive:
        for name, kind, target in extra:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member)
        for name, content in files.items():
            member, content = tarfile.TarInfo(name), change(name, content)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def refusal(workspace, **how):
    before = set(workspace.path.rglob("*"))
    said = workspace.cli("replay", "bug.tar.gz", status=1, **how).stderr
    assert set(workspace.path.rglob("*")) == before
    assert said.startswith("Error: ")
    return said


def test_a_pack_holds_identical_files_once_and_replays_when_unpacked(workspace, pack):
    with tarfile.open(pack) as archive:
        assert [member.name for member in archive if member.islnk()] == ["incident-a1/inputs/copy"]
    assert workspace.cli("replay", pack).stdout == "ACGTACGT"
    workspace.run("tar", "xzf", pack)
    assert workspace.cli("replay", "incident-a1").stdout == "ACGTACGT"


def test_no_inputs_names_the_files_and_takes_the_readers_own(workspace):
    reads = workspace.write("job/reads", "PATIENT")
    name = save(workspace, "cat", "reads").id
    assert f"7 B  {reads} (left out" in workspace.cli("pack", name, "--no-inputs").stdout
    assert b"PATIENT" not in gzip.decompress((workspace.path / f"{name}.tar.gz").read_bytes())
    workspace.run("tar", "xzf", f"{name}.tar.gz")
    assert (
        f"put a copy at supplied{reads}" in workspace.run("sh", f"incident-{name}/replay.sh", status=1).stderr
    )
    workspace.write(f"incident-{name}/supplied{reads}", "MINE")
    assert workspace.run("sh", f"incident-{name}/replay.sh").stdout == "MINE"


def test_pack_does_not_overwrite_another_kind_of_file(workspace, pack):
    notes = workspace.write("notes.txt", "mine")
    assert "Choose another name" in workspace.cli("pack", "a1", "-o", notes, status=1).stderr
    assert notes.read_text() == "mine"


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: data[:-8] + bytes(8), lambda data: b"", gzip.compress],
    ids=["cut short", "wrong checksum", "empty", "no tar file"],
)
def test_a_damaged_archive_is_refused(workspace, pack, damage):
    pack.write_bytes(damage(pack.read_bytes()))
    assert "is damaged, or is no pack" in refusal(workspace)


def test_an_altered_input_is_refused(workspace, pack):
    repack(pack, lambda name, content: b"TTTT" if name.endswith("reads") else content)
    assert "inputs/reads is not the file that was saved" in refusal(workspace)


@pytest.mark.parametrize(
    "member",
    [
        ("../outside", tarfile.REGTYPE, ""),
        ("{}/outside", tarfile.REGTYPE, ""),
        ("incident-a1/inputs", tarfile.SYMTYPE, "{}"),
        ("incident-a1/link", tarfile.LNKTYPE, "../bug.tar.gz"),
        ("incident-a1/pipe", tarfile.FIFOTYPE, ""),
    ],
)
def test_a_member_that_leaves_the_folder_is_refused(workspace, pack, member):
    name, kind, target = member
    repack(pack, extra=[(name.format(workspace.path), kind, target.format(workspace.path))])
    assert "is refused" in refusal(workspace)


@pytest.mark.parametrize(
    ("alter", "message"),
    [
        (lambda fields: fields["inputs"][0].update(path="/../../outside"), "leaves its folder"),
        (lambda fields: fields["inputs"][0].update(stored="../../bug.tar.gz"), "leaves its folder"),
        (lambda fields: fields["launches"][0]["stdout"].update(path="/../../outside"), "leaves its folder"),
        (lambda fields: fields.update(folders=["/../../outside"]), "leaves its folder"),
        (lambda fields: fields.update(id="x/../outside"), "not an incident's ID"),
        (lambda fields: fields.update(format=2), "upgrade otel-wf"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(workspace, pack, alter, message):
    def change(name, content):
        if not name.endswith("manifest.json"):
            return content
        alter(fields := json.loads(content))
        return json.dumps(fields).encode()

    repack(pack, change)
    assert message in refusal(workspace)


def test_a_pack_that_unpacks_past_the_limit_is_refused_from_its_header(workspace):
    member = tarfile.TarInfo("incident-a1/inputs/reads")
    member.size = 2**40
    (workspace.path / "bug.tar.gz").write_bytes(gzip.compress(member.tobuf()))
    assert "unpacks to over 20.0 GiB" in refusal(workspace)


def test_too_many_members_are_refused_before_any_is_written(workspace):
    """The second has the name of the first, so writing it would end in another error."""
    headers = (tarfile.TarInfo(f"incident-a1/{max(1, number)}").tobuf() for number in range(20_200))
    (workspace.path / "bug.tar.gz").write_bytes(gzip.compress(b"".join(headers), 1))
    assert "it has more than 20,100 files" in refusal(workspace)


def test_the_limit_counts_a_file_as_often_as_it_is_laid_out(workspace, pack):
    assert "unpacks to over 7 B" in refusal(workspace, env={"OTEL_WF_EXPORT_LIMIT": "7"})
    workspace.cli("replay", pack, env={"OTEL_WF_EXPORT_LIMIT": "8"})


def test_a_format_1_pack_still_replays(workspace):
    result = workspace.cli("replay", FORMAT_1, status=139)
    assert result.stdout == "ACGT\n" and "The same failure as in the run: SIGSEGV" in result.stderr
    workspace.run("tar", "xzf", FORMAT_1)
    assert workspace.run("sh", "incident-0f0f0f01/replay.sh", status=139).stdout == "ACGT\n"
