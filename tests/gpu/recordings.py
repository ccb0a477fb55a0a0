"""What `record_on_a_gpu.py` left, unpacked, with looptrace's figures beside the truths."""

import json
import lzma
import tarfile
from functools import cached_property

import numpy as np
import polars as pl
from profiles import job_of
from scenarios import PROFILED

from looptrace.read import read_run
from looptrace.summary.job import summarize
from looptrace.summary.predictions import predictions


def unpacked(packs, folder):
    """The recordings in the folder `packs`, by name."""
    for pack in sorted(packs.glob("recordings-*.tar.xz")):
        with lzma.open(pack) as stream, tarfile.open(fileobj=stream, ignore_zeros=True) as archive:
            archive.extractall(folder, filter="data")
    return {path.parent.name: Recording(path.parent) for path in folder.glob("*/truths.json")}


def idle_share(truth):
    """Of the loop's time, the part in which it waited for a batch and the GPU ran nothing."""
    waits, (start, end) = np.array(truth["waits"]), np.array(sorted(truth["kernels"]))[:, :2].T
    start = np.maximum(start, np.append(start[0], np.maximum.accumulate(end)[:-1]))  # streams overlap
    busy = sum((end.clip(since, until) - start.clip(since, until)).clip(0).sum() for since, until in waits)
    return float((np.diff(waits).sum() - busy) / (waits[-1, 1] - waits[0, 0]))


class Recording:
    def __init__(self, folder):
        self.run, self.truths = folder / "run", json.loads((folder / "truths.json").read_text())
        self.name = self.truths["name"]

    @cached_property
    def capture(self):
        return read_run(self.run)

    @cached_property
    def job(self):
        return job_of(self.run)

    @cached_property
    def summary(self):
        return summarize(self.job)

    def loader(self, suffix="", rank=-1):
        """Its entry in the summary. By default that of the last rank, which is the one that told its truths."""
        entries = [each for each in self.summary["loaders"] if each["name"].startswith(f"{self.name}{suffix} (")]
        return sorted(entries or self.summary["loaders"], key=lambda each: each["rank"])[rank]

    @property
    def profiled(self):
        return self.truths["traced"][f"{self.name}:profiled"]

    @property
    def idle(self):
        """looptrace's figure, and the profiler's."""
        return self.loader(PROFILED)["device_wait_fraction"], idle_share(self.profiled)

    @property
    def clock_error(self):
        """How many seconds the GPU's waits are usually drawn from where they were. Each is followed by a copy."""
        waits = self.capture.spans.filter(kind="device_wait", loader=self.loader(PROFILED)["id"]).drop_nulls("batch")
        copies = np.array(sorted(start for start, _, is_copy in self.profiled["kernels"] if is_copy))
        ends, batches = waits.select((pl.col("end") + self.capture.origin) / 1e9, "batch").to_numpy().T
        return float(np.median(np.abs(ends - copies[batches.astype(int)])))

    @property
    def slowdown(self):
        return self.truths["untraced"][self.name]["rate"] / self.truths["traced"][self.name]["rate"] - 1

    def gains(self, setting):
        """By the setting's value in each rerun: the predicted gain, and the measured one."""
        rates, found = {word: truth["rate"] for word, truth in self.truths["untraced"].items() if "rate" in truth}, {}
        for word in rates.keys() - {self.name}:
            value, ours = int(word.partition(":")[2]), self.loader()
            entries = predictions(self.job, {setting: value}, {})["predictions"]
            [entry] = (each for each in entries if (each["loader"], each["rank"]) == (ours["name"], ours["rank"]))
            found[value] = entry.get("gain") or entry.get("loading_gain"), rates[word] / rates[self.name]
        return dict(sorted(found.items()))
