"""More attribute names for clusters. Sizes are in bytes and times in seconds. See docs/clusters.md."""

REQUEST_HINT = "wf.request.hint"
BATCH_ELAPSED = "wf.batch.elapsed"
BATCH_MEMORY_PEAK = "wf.batch.memory.peak"
BATCH_CANCELLED_BY = "wf.batch.cancelled_by"
BATCH_NAMESPACE = "wf.batch.namespace"
REQUEUE_HISTORY = "wf.batch.requeue.history"
