"""The code that runs inside a job, for `looptrace.watch` and `--watch`."""
