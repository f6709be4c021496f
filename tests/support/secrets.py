import base64
import gzip
import re
import tarfile


def assert_nowhere(workspace, secrets, receiver=None):
    """Not in the recording, an incident, a pack, the report, a command's output or what was sent."""
    places = {path: path.read_bytes() for path in (workspace.path / ".otel-wf").rglob("*") if path.is_file()}
    assert any(b"[redacted:" in content for content in places.values())
    workspace.cli("report", "-o", "report.html")
    places["report"] = report = (workspace.path / "report.html").read_bytes()
    packed_data = re.findall(rb"H4sI[A-Za-z0-9+/=]+", report)
    assert packed_data
    places["the report's data"] = b"".join(gzip.decompress(base64.b64decode(data)) for data in packed_data)
    places["spans"] = str(workspace.spans()).encode()  # They are compressed on disk.
    places["why"] = workspace.cli("why").stdout.encode()
    for incident in workspace.json("incidents"):
        workspace.cli("pack", incident["id"], "-o", pack := workspace.path / f"{incident['id']}.tar.gz")
        with tarfile.open(pack) as archive:
            places[pack] = b"".join(
                archive.extractfile(member).read() for member in archive if member.isfile()
            )
    for number, request in enumerate(
        [*receiver.traces, *receiver.metrics, *receiver.logs] if receiver else ()
    ):
        places[f"request {number}"] = request.SerializeToString()
    assert not [(place, secret) for place in places for secret in secrets if secret.encode() in places[place]]
