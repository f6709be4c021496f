"""Tasks whose work folders are in a bucket. No cloud is at hand, so their log and rows are written here."""

import time

from otel_wf.base.settings import read_settings
from otel_wf.engines.nextflow.jobs import NextflowJobs
from otel_wf.engines.nextflow.log import RunLog
from otel_wf.leader.session import Session
from otel_wf.recording.reader import Recording

LOG = """\
{at} DEBUG nextflow.Session - Work-dir: s3://lab/work [ext2/ext3]
{at} INFO  nextflow.Session - [aa/111111] Submitted process > ALIGN (s1)
{at} INFO  nextflow.Session - [bb/222222] Submitted process > ALIGN (s2)
{done}id: 1; name: ALIGN (s1); status: COMPLETED; exit: 0; error: -; workDir: s3://lab/work/aa/111111ff]
{done}id: 2; name: ALIGN (s2); status: COMPLETED; exit: 1; error: -; workDir: s3://lab/work/bb/222222ff]
{at} DEBUG nextflow.processor.TaskProcessor - Handling unexpected condition for
  task: name=ALIGN (s2); work-dir=s3://lab/work/bb/222222ff
  error [nextflow.exception.ProcessFailedException]: Process `ALIGN (s2)` terminated with an error
{at} ERROR nextflow.processor.TaskProcessor - Error executing process > 'ALIGN (s2)'

Command executed:

  bwa mem ref.fa s2.fq

Command error:
  [E::bwa_idx_load_from_disk] fail to locate the index files

"""


def test_a_task_in_the_cloud_has_what_nextflow_knows_and_a_note(tmp_path):
    settings = read_settings({"OTEL_WF_ENDPOINT": "local", "OTEL_WF_DIR": str(tmp_path)})
    session, log = Session(settings, "cloud", "align", "nextflow", {}), RunLog()
    jobs, at = NextflowJobs(session, log, tmp_path), time.strftime("%b-%d %H:%M:%S.000 [main]")
    text = LOG.format(at=at, done=f"{at} DEBUG n.p.TaskPollingMonitor - Task completed > TaskHandler[")
    row = {"hash": "aa/111111", "name": "ALIGN (s1)", "cpus": 4, "peak_rss": 2**30, "start": 10**12}
    jobs.take([row], log.read(text.split("\n")))
    jobs.finish(None)
    session.finish(None)
    passed, failed = sorted(Recording(session.folder).tasks(), key=lambda task: task.name)
    assert (passed.requested_cores, passed.peak_memory_bytes, passed.cpu_s) == (4, 2**30, None)
    assert "no monitor" in passed.usage_note
    assert (failed.label, failed.cause, failed.program, failed.incident) == ("s2", "exit_status", "bwa", None)
    assert (failed.duration_s, failed.queue_s) == (None, None)
    assert "fail to locate the index" in str(failed.evidence) and "in a bucket" in str(failed.evidence)
