"""Times `looptrace report` on a job of 64 ranks with 8 workers each, and the merge of 1,024 ranks' profiles.

One rank is really traced. Its capture is then copied for each rank, as a launcher per task would have written it.
Each gets a host of its own: copies on one host would use more CPU time than it has, and nothing would be predicted.

For the merge, the profiles of those ranks are copied and varied: each rank's samples and waits take up to 40%
more time, and one rank in a hundred is three times slower. Only the first 64 have their records beside them.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from looptrace import format as fmt
from looptrace.profile import store
from looptrace.profile.job import LaunchProfile
from looptrace.profile.waits import LOADING_BLOCKED

RANKS, MERGED_RANKS = 64, 1024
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
    command = [*LOOPTRACE, "run", "--no-report", "-o", "one", "train.py", str(batches)]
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


def varied(original: LaunchProfile, rank: int) -> LaunchProfile:
    part, random = store.decoded(store.encoded(original)), np.random.default_rng(rank)
    factor, host = 3.0 if rank % 100 == 0 else random.uniform(1, 1.4), f"node-{rank}"
    part.launch.booted, part.launch.host = {host: part.launch.booted[part.launch.host]}, host
    part.notes = [{"topic": "rank", "rank": rank, "world_size": MERGED_RANKS}]
    [profile] = part.ranks
    [loader] = profile.loaders
    profile.rank, profile.identity, loader.rank, loader.host, loader.key = rank, None, rank, host, f"{host}/0"
    assert loader.costs and loader.seconds_per_sample
    load = loader.costs.stages["load"]
    loader.costs.stages["load"] = load._replace(
        work=load.work * factor * random.lognormal(0, 0.05, (len(load.work), 1))
    )
    for steps in profile.loops:
        steps.length = steps.length * factor
    added = (factor - 1) * loader.seconds
    loader.seconds, loader.recurring_seconds = loader.seconds + added, loader.recurring_seconds + added
    loader.waited, loader.seconds_per_sample = max(0.0, loader.waited + added), loader.seconds_per_sample * factor
    loader.lost_waits[LOADING_BLOCKED] = max(0.0, loader.lost_waits[LOADING_BLOCKED] + added)
    return part


def timed_report(run: Path, ranks: int) -> str:
    began = time.perf_counter()
    child = subprocess.Popen([*LOOPTRACE, "report", str(run)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    seconds, summary = time.perf_counter() - began, json.loads((run / fmt.SUMMARY_FILE).read_bytes())
    if status or len(summary["loaders"]) != ranks or any(loader["cause"] == "unknown" for loader in summary["loaders"]):
        sys.exit("the report does not have a cause for every rank")
    sizes = ", ".join(f"{name} {megabytes(run / name)}" for name in fmt.OUTPUTS)
    return f"{seconds:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB at the peak; {sizes}"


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
        captures = list(run.rglob("*" + fmt.CAPTURE_SUFFIX))
        print(f"{RANKS * arguments.batches * 32:,} samples in {len(captures)} files of {megabytes(*captures)}")
        print(f"{RANKS} ranks, from their records: {timed_report(run, RANKS)}")
        print(f"{RANKS} ranks, from their profiles: {timed_report(run, RANKS)}")
        original = store.load(run / "part-0")
        assert original
        for rank in range(RANKS, MERGED_RANKS):
            (part := run / f"part-{rank}").mkdir()
            store.save(part, store.encoded(varied(original, rank)), b"")
        print(f"{MERGED_RANKS:,} ranks, from their profiles: {timed_report(run, MERGED_RANKS)}")


if __name__ == "__main__":
    main()
