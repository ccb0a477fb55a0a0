"""compare.py FIRST END [FLAG...]: runs those seeds' programs traced and untraced, and prints every difference.

The flags are for `looptrace run`.
"""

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


def outputs(first, end, folder, python, flags):
    """By seed, what the program wrote untraced and traced; and the report's notes on probes that failed."""
    job = [python, str(PROGRAMS), str(first), str(end)]
    commands = [*job, "untraced"], [sys.executable, "-m", "looptrace", "run", "-o", "run", *flags, "--", *job, "traced"]
    running = [subprocess.Popen(each, cwd=folder, stderr=subprocess.DEVNULL) for each in commands]
    assert [process.wait() for process in running] == [0, 0]

    def lines(way, seed):
        return _VARIES.sub("", (folder / way / str(seed)).read_text()).splitlines()

    notes = json.loads((folder / "run" / "summary.json").read_text())["notes"]
    failures = [note for note in notes if "turned itself off" in note or "fault in looptrace" in note]
    return {seed: (lines("untraced", seed), lines("traced", seed)) for seed in range(first, end)}, failures


def differences(first, end, folder, python=sys.executable, flags=()):
    """A probe that failed counts as one, since a probe that is off changes nothing."""
    written, found = outputs(first, end, folder, python, flags)
    for seed, (untraced, traced) in written.items():
        if untraced != traced:
            diff = difflib.unified_diff(untraced, traced, f"untraced/{seed}", f"traced/{seed}", n=0, lineterm="")
            found.append("\n".join(diff))
    return found


if __name__ == "__main__":
    first, end = map(int, sys.argv[1:3])
    count = 0
    for start in range(first, end, AT_A_TIME):
        with tempfile.TemporaryDirectory() as scratch:
            for difference in differences(start, min(start + AT_A_TIME, end), Path(scratch), flags=sys.argv[3:]):
                count += 1
                print(difference, flush=True)
    print(f"{count} differences in {end - first} programs.")
    sys.exit(count > 0)
