"""Times `looptrace report` on a job of 64 ranks with 8 workers each.

One rank is really traced. Its capture is then copied for each rank, as a launcher per task would have written it.
Each gets a host of its own: copies on one host would use more CPU time than it has, and nothing would be predicted.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from looptrace import format as fmt

RANKS = 64
LOOPTRACE = [sys.executable, "-m", "looptrace"]
JOB = """
import sys, time, warnings
from torch.utils.data import DataLoader

class Records:
    def __len__(self):
        return 32 * int(sys.argv[1])
    def __getitem__(self, index):
        time.sleep(0.002)
        return index

warnings.simplefilter("ignore")
for _ in DataLoader(Records(), 32, shuffle=True, num_workers=8):
    time.sleep(0.005)
"""


def trace_one_rank(folder: Path, batches: int) -> list[Path]:
    (folder / "train.py").write_text(JOB)
    command = [*LOOPTRACE, "run", "-o", "one", "train.py", str(batches)]
    # Two digits, so that every other rank's number fits in their place.
    subprocess.run(command, cwd=folder, env={**os.environ, "RANK": "99"}, check=True, capture_output=True)
    return list((folder / "one" / fmt.CAPTURE_FOLDER).glob("*" + fmt.CAPTURE_SUFFIX))


def copy_as_rank(files: list[Path], rank: int, capture: Path) -> None:
    capture.mkdir(parents=True)
    stems = {file.stem: f"{file.stem[:-2]}{rank:02x}" for file in files}
    for file in files:
        content = bytearray(file.read_bytes().replace(b'"rank": 99', b'"rank": %2d' % rank))
        for old, new in stems.items():
            content = content.replace(old.encode(), new.encode())
        *start, monotonic, unix_time, _ = fmt.FILE_HEADER.unpack_from(content)
        host = b"node-%d" % rank
        fmt.FILE_HEADER.pack_into(content, 0, *start, monotonic - rank, unix_time - rank, host)  # or it is a mere copy
        (capture / (stems[file.stem] + fmt.CAPTURE_SUFFIX)).write_bytes(content)


def megabytes(*paths: Path) -> str:
    return f"{sum(path.stat().st_size for path in paths) / 1e6:,.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=1000, help="batches of 32 samples in each rank")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the generated run in this new folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        files = trace_one_rank(Path(scratch), arguments.batches)
        run = arguments.keep or Path(scratch, "job")
        for rank in range(RANKS):
            copy_as_rank(files, rank, run / f"part-{rank}" / fmt.CAPTURE_FOLDER)
        began = time.perf_counter()
        subprocess.run([*LOOPTRACE, "report", str(run)], check=True, stdout=subprocess.DEVNULL)
        seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        if len(json.loads((run / fmt.SUMMARY_FILE).read_bytes())["loaders"]) != RANKS:
            sys.exit("the report does not have every rank")
        captures = list(run.rglob("*" + fmt.CAPTURE_SUFFIX))
        print(f"{RANKS * arguments.batches * 32:,} samples in {len(captures)} files of {megabytes(*captures)}")
        print(f"report: {seconds:.1f} s, {peak / 1e6:.1f} GB at peak")
        print(", ".join(f"{name} {megabytes(run / name)}" for name in fmt.OUTPUTS))


if __name__ == "__main__":
    main()
