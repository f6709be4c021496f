"""Stands in for GridEngine's, LSF's and Torque's programs, by the name it is called with.

It notes each submit line and runs the job at once, with the variables that the real one would set.
LSF and Torque cannot run in the tests, so their answers follow their manuals.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

name, words = Path(sys.argv[0]).name, sys.argv[1:]
system, lines = os.environ["STAND_IN"], Path(os.environ["STAND_IN_LINES"])

if name in ("qsub", "bsub") and "-q" in words:
    with lines.open("a") as file:
        print(json.dumps(words), file=file)
    job = str(100 + len(lines.read_text().splitlines()))
    queue = words[words.index("-q") + 1]
    if system == "grid_engine":
        command = words[next(n for n, word in enumerate(words) if word.endswith("_toil_worker")) :]
        variables, answer = {"SGE_ROOT": "/", "JOB_ID": job, "QUEUE": queue}, job
    elif system == "lsf":
        command = ["sh", "-c", words[-1]]
        variables, answer = (
            {"LSB_JOBID": job, "LSB_QUEUE": queue},
            f"Job <{job}> is submitted to queue <{queue}>.",
        )
    else:
        command, answer = ["sh", words[-1]], f"{job}.server"
        variables = {"PBS_JOBID": answer, "PBS_QUEUE": queue, "PBS_O_WORKDIR": os.getcwd()}
    subprocess.run(command, env={**os.environ, **variables}, stdout=sys.stderr, check=True)
    print(answer)
elif name == "qconf" and words == ["-sc"]:
    print("h_vmem h_vmem MEMORY <= YES YES 0 0")
elif name == "qconf":
    print("usual\nfast")
elif name == "bqueues":
    print("QUEUE_NAME PRIO STATUS\nusual 30 Open:Active\nfast 40 Open:Active")
elif name == "qstat" and words == ["-Q"]:
    print("Queue   Max\n-----   ---\nusual   0\nfast    0")
elif name == "qstat" and "-j" in words:
    sys.exit("Following jobs do not exist")
elif name == "qstat" and "-f" in words:
    print("exit_status = 0")
elif name == "qacct":
    print("exit_status 0")
elif name == "bjobs":
    print(json.dumps({"RECORDS": [{"JOBID": word, "STAT": "DONE"} for word in words if word.isdigit()]}))
elif name in ("lsid", "bsub"):
    print("IBM Spectrum LSF Standard 10.1.0.9")
