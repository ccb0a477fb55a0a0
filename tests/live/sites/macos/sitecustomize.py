"""Takes away what Python lacks on macOS. There psutil needs no /proc, so PROCFS may say where it has been moved."""

import os
import signal

del os.sched_getaffinity, os.sched_setaffinity, os.posix_fallocate, signal.SIGRTMIN, signal.SIGRTMAX
if hasattr(os, "process_cpu_count"):
    os.process_cpu_count = os.cpu_count

if "PROCFS" in os.environ:
    import psutil

    psutil.PROCFS_PATH = os.environ["PROCFS"]
    del psutil.Process.cpu_affinity
