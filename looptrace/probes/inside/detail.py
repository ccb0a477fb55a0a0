"""--detail: every function call in a few samples of each worker, by viztracer."""

import re
import sys
import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from time import monotonic_ns
from typing import Any

from looptrace.format import UNKNOWN, Block, Kind, Layout
from looptrace.probes.callers import is_own_file
from looptrace.record.recorder import Recorder
from looptrace.record.sample_block import SampleBlock

_FETCHES = (1, 3, 7)  # not the first, which pays for lazy imports
_MOST_CALLS = 10_000  # a sample with more keeps those that returned last, so always the outer ones
_SHORTEST_CALL_US = 2  # shorter ones count as their caller's own time


class Detail:
    """The calls in one fetch: of its last sample where the library's loop shows us each, or else all of it."""

    @classmethod
    def if_due(cls, recorder: Recorder, fetches: int, block: SampleBlock) -> "Detail | None":
        if fetches not in _FETCHES:
            return None
        if recorder.shared.get("started_in_epoch"):  # the first epoch's workers are enough
            return None
        tracer = _tracer(recorder)
        return tracer and cls(recorder, tracer, block)

    def __init__(self, recorder: Recorder, tracer: Any, block: SampleBlock) -> None:
        self._recorder = recorder
        self._tracer = tracer
        self._block = block
        self._moments: list[tuple[int, float]] = []  # our clock beside viztracer's, at the start and the stop
        block.write(Block.LAYOUT, block.read(Block.LAYOUT) | Layout.DETAILED)
        if block.items is None:
            self._start()
        else:
            block.items = self._with_the_last_traced(block.items)

    def _with_the_last_traced(self, items: Iterable[Any]) -> Iterator[Any]:
        for number, item in enumerate(items, 1):
            if number == self._block.size:
                self._start()
            yield item
            self._stop()

    def _start(self) -> None:
        self._moments.append((monotonic_ns(), self._tracer.getts()))
        self._tracer.start()

    def _stop(self) -> None:
        if len(self._moments) == 1:
            self._tracer.stop()
            self._moments.append((monotonic_ns(), self._tracer.getts()))

    def finish(self) -> None:
        self._stop()
        self._block.items = None  # it refers back to us
        if self._moments:
            self._tracer.parse()
            self._write(self._tracer.data["traceEvents"])
            self._tracer.clear()
        self._recorder.shared["viztracer"] = self._tracer

    def _write(self, events: list[dict[str, Any]]) -> None:
        (began, its_began), (ended, its_ended) = self._moments
        rate = (ended - began) / (its_ended - its_began)
        tid, times = threading.get_native_id(), range(Block.COLLATE_START, Block.STAMPS + self._block.size + 1)
        boundaries = sorted(filter(None, map(self._block.read, times)))
        for event in events:
            if event["ph"] != "X" or event["tid"] != tid:
                continue
            start, end = (began + int((event["ts"] + lag - its_began) * rate) for lag in (0, event["dur"]))
            name, site = re.fullmatch(r"(.*?)(?: \((.*:\d+)\))?", event["name"], re.DOTALL).groups()  # type: ignore[union-attr]
            is_in_one_part = bisect_right(boundaries, start) == bisect_right(boundaries, end)
            if is_in_one_part and not is_own_file(site or ""):
                subject = self._recorder.subject(name=name, site=site)
                self._recorder.add(Kind.CALL, subject, UNKNOWN, UNKNOWN, (start, 0, 0), (end, 0, 0), tid)


def _tracer(recorder: Recorder) -> Any:
    """Take the process's one tracer, unless another fetch has it or it would displace the program's profiler."""
    monitoring = getattr(sys, "monitoring", None)
    if sys.getprofile() or (monitoring and monitoring.get_tool(monitoring.PROFILER_ID)):
        return _do_without(recorder, "another profiler is running")
    if "made_viztracer" not in recorder.shared:
        recorder.shared["made_viztracer"] = True
        try:
            from viztracer import VizTracer  # type: ignore[import-untyped]
        except ImportError:
            return _do_without(recorder, "viztracer is not installed in the job's Python")
        for_new_threads = threading.getprofile()
        recorder.shared["viztracer"] = VizTracer(
            _MOST_CALLS, verbose=0, register_global=False, file_info=False, min_duration=_SHORTEST_CALL_US
        )
        threading.setprofile(for_new_threads)
        sys.setprofile(None)
    return recorder.shared.pop("viztracer", None)


def _do_without(recorder: Recorder, reason: str) -> None:
    recorder.note("no-detail", reason=reason)
