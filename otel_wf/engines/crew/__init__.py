"""R's crew, and targets through it. R says when a task starts and ends, and Python measures."""
