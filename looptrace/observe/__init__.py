"""Watches a job from outside it: stacks, /proc, cgroups and NVML."""
