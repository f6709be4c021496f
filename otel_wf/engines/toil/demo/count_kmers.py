"""The Toil workflow behind ``otel-wf demo``. It knows nothing of otel-wf."""

import os
import random
import shlex
import socket
import socketserver
import subprocess
import threading
from pathlib import Path
from typing import Any

from toil.common import Toil
from toil.job import Job

READS = {"liver": 8_000, "kidney": 16_000, "heart": 32_000, "lung": 12_000, "brain": 48_000}
DAMAGED = "lung"
SMALL = {"cores": 0.5, "memory": "1Gi", "disk": "100Mi"}
TOOL = Path(__file__).resolve().with_name("kmerize.py")


class KmerLength(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        self.wfile.write(b"21\n")


class SettingsServer(Job.Service):  # type: ignore[misc]
    def start(self, job: Any) -> Any:
        self.server = socketserver.TCPServer(("127.0.0.1", 0), KmerLength)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        return self.server.server_address

    def check(self) -> bool:
        return True

    def stop(self, job: Any) -> None:
        self.server.shutdown()


def plan(job: Any) -> None:
    server = job.addService(SettingsServer(cores=0.1, memory="200Mi", disk="1Mi"))
    for sample in READS:
        reads = job.addChildJobFn(
            sequence, sample, name=f"sequence {sample}", cores=0.2, memory="200Mi", disk="50Mi"
        )
        kmers = reads.addChildJobFn(count_kmers, reads.rv(), server, name=f"count_kmers {sample}", **SMALL)
        # It asks for no more than the job before it, so Toil chains it in the same worker.
        kmers.addChildJobFn(summarize, kmers.rv(), name=f"summarize {sample}", **SMALL)


def sequence(job: Any, sample: str) -> Any:
    dice = random.Random(sample)
    path = Path(job.fileStore.getLocalTempDir(), f"{sample}.reads")
    reads = ["".join(dice.choices("ACGT", k=100)) for _ in range(READS[sample])]
    if sample == DAMAGED:
        reads[len(reads) // 2] = ""
    path.write_text("\n".join(reads) + "\n")
    return job.fileStore.writeGlobalFile(str(path))


def count_kmers(job: Any, reads: Any, server: tuple[str, int]) -> Any:
    with socket.create_connection(server) as connection:
        length = int(connection.makefile().readline())
    job.fileStore.readGlobalFile(reads, "sample.reads")
    tool = shlex.join([str(TOOL), str(length), "sample.reads"])
    # One thread, so that the job never needs all cores of a small machine: the service holds part of one.
    pipe = f"set -o pipefail; {tool} | sort -u -S 200M --parallel=1 > kmers.txt"
    subprocess.run(["bash", "-c", pipe], check=True, env={**os.environ, "LC_ALL": "C"})
    return job.fileStore.writeGlobalFile("kmers.txt")


def summarize(job: Any, kmers: Any) -> int:
    return int(subprocess.check_output(["wc", "-l", job.fileStore.readGlobalFile(kmers)]).split()[0])


if __name__ == "__main__":
    parser = Job.Runner.getDefaultArgumentParser()
    parser.set_defaults(retryCount=0, disableProgress=True, servicePollingInterval=0.5, logLevel="WARNING")
    options = parser.parse_args()
    with Toil(options) as toil:
        if options.restart:
            toil.restart()
        else:
            toil.start(Job.wrapJobFn(plan, cores=0.1, memory="200Mi", disk="1Mi"))
