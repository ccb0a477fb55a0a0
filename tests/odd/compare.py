"""compare.py FIRST END: runs those seeds' programs traced and untraced, and prints every difference."""

import difflib
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAMS = Path(__file__).with_name("odd_programs.py")
AT_A_TIME = 50
# Addresses, pids, a log's time, and which of two lines torch returns from, by whether a batch came out of turn.
_VARIES = re.compile(r"0x[0-9a-f]+|(?<=pid=)\d+|^[IWE]\d{4} [\d:.]+ \d+|\d+(?=, in _next_data$)", re.MULTILINE)


def differences(first, end, folder, python=sys.executable):
    """Also the report's notes on probes that failed, since a probe that is off changes nothing."""
    job, found = [python, str(PROGRAMS), str(first), str(end)], []
    commands = [*job, "untraced"], [sys.executable, "-m", "looptrace", "run", "-o", "run", "--", *job, "traced"]
    running = [subprocess.Popen(each, cwd=folder, stderr=subprocess.DEVNULL) for each in commands]
    assert [process.wait() for process in running] == [0, 0]
    for seed in range(first, end):
        paths = [Path(way, str(seed)) for way in ("untraced", "traced")]
        # Workers write when they please, so a program's lines are compared in no order. Batches count their calls.
        lines = [sorted(_VARIES.sub("", (folder / path).read_text()).splitlines()) for path in paths]
        found += ["\n".join(difflib.unified_diff(*lines, *map(str, paths), n=0, lineterm=""))] * (lines[0] != lines[1])
    notes = json.loads((folder / "run" / "summary.json").read_text())["notes"]
    return found + [note for note in notes if "turned itself off" in note or "fault in looptrace" in note]


if __name__ == "__main__":
    first, end = map(int, sys.argv[1:])
    count = 0
    for start in range(first, end, AT_A_TIME):
        with tempfile.TemporaryDirectory() as scratch:
            for difference in differences(start, min(start + AT_A_TIME, end), Path(scratch)):
                count += 1
                print(difference, flush=True)
    print(f"{count} differences in {end - first} programs.")
    sys.exit(count > 0)
