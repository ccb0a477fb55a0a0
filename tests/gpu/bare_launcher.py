"""`looptrace run --no-report -o FOLDER -- COMMAND...`, from this checkout and with only the standard library.

Usage: bare_launcher.py FOLDER COMMAND...

It is looptrace's own launcher, so the capture has the stacks, /proc's counters and NVML's readings.
"""

import sys
from pathlib import Path

import bare_psutil

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[2]))
    sys.modules["psutil"] = bare_psutil
    from looptrace.launch import job

    ending = job.run(job.Job(sys.argv[2:], "gpu", is_reported=False), Path(sys.argv[1]), sys.stderr.write)
    sys.exit(ending.status)
