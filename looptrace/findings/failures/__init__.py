"""When a worker dies or hangs, or the job runs out of something. Each file has a function named `find`."""
