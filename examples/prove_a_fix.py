"""The whole loop, as a script or an agent drives it: run, take a change from summary.json, edit, run, compare.

It edits a copy of `resized_jpegs.py`, and exits with 0 if the edit is faster and gives the same data.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent


def looptrace(*words: object) -> subprocess.CompletedProcess[str]:
    command, environment = [sys.executable, "-m", "looptrace", *map(str, words)], os.environ | {"PYTHONPATH": str(HERE)}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def trace(script: Path, run: Path) -> dict[str, Any]:
    looptrace("run", "--check-data", "-o", run, script).check_returncode()
    return json.loads((run / "summary.json").read_text())


def main(folder: Path) -> int:
    script = Path(shutil.copy(HERE / "resized_jpegs.py", folder))
    changes = trace(script, folder / "before")["changes"]
    change = next(each for each in changes if each["kind"] == "code" and "image.draft" in each["text"])
    print(f"{change['place']}: {change['text']}")

    # An agent would write this line from the change's text.
    lines = Path(change["file"]).read_text().splitlines(keepends=True)
    lines.insert(change["line"] - 1, '        image.draft("RGB", SIZE)\n')
    Path(change["file"]).write_text("".join(lines))

    trace(script, folder / "after")
    done = looptrace("compare", folder / "before", folder / "after", "--same-data", "--json")
    comparison = json.loads(done.stdout)
    print(comparison["headline"])
    return done.returncode or int(comparison["speed"]["result"] != "faster")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
