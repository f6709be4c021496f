"""What a leader does with a cluster scheduler: follows jobs, checks partitions and probes nodes."""
