"""The truth about a GPU: when its kernels ran, by torch.profiler."""

import statistics

_ON_THE_GPU = ("kernel", "gpu_memcpy", "gpu_memset")


def kernels_in(events, waits):
    """The profiler has a clock of its own, which the waits that both sides timed tie to ours."""
    marked = sorted(e["ts"] / 1e6 for e in events if e.get("cat") == "user_annotation" and e["name"] == "wait")
    shift = statistics.median(start - mark for (start, _), mark in zip(waits, marked, strict=True))
    on_the_gpu = ((e["ts"] / 1e6 + shift, e) for e in events if e.get("cat") in _ON_THE_GPU)
    return [(start, start + e["dur"] / 1e6, "HtoD" in e["name"]) for start, e in on_the_gpu]
