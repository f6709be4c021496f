"""Rules that choose a partition for each job."""
