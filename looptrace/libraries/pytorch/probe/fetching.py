"""Samples and collation, in a worker or in the loop's own thread.

The dataset is never wrapped. torch's own loop is handed a stand-in for the batch's keys, which reads the clock each
time it is asked for the next one. Collation begins when the keys run out, so in the usual case `collate_fn` is not
wrapped either. These timings have shortcuts in ../native/fetching.cpp.
"""

import copy
import os
import weakref
from types import ModuleType
from typing import Any

from looptrace.format import UNKNOWN, Block, Kind, Shared
from looptrace.libraries.pytorch.probe.dataset_state import count_fetch
from looptrace.libraries.pytorch.probe.frameworks import PLAIN_SEQUENCES, is_array
from looptrace.libraries.pytorch.probe.state import MODULE, Producer, probe
from looptrace.libraries.pytorch.probe.subsets import is_torchs, through_subsets, timed_within
from looptrace.probes.failures import note_failure
from looptrace.probes.inside.fetch_sampling import FetchSampler, sampler_for
from looptrace.probes.totals import publish_size
from looptrace.record import session
from looptrace.record.clock import family_cpu
from looptrace.record.recorder import Recorder
from looptrace.record.sample_block import SampleBlock
from looptrace.record.stand_in import StandIn, original_of, wrapper_in
from looptrace.record.timing import Arguments, Call, timed, timing_of

_FETCH, _PROCESS_CPU, _THINNED_AT = Kind.FETCH, int(Block.PROCESS_CPU), int(Shared.THINNED_AT)
# Reading the CPU time of a process's other threads costs more than a quick fetch does, so it is not read after this
# many quick fetches in a row.
_QUICK_NS, _QUICK_IN_A_ROW = 500_000, 16


class FetchTimer:
    """One fetcher's state. It is also the timing of its collate_fn, to see where loading ends and how much came."""

    __slots__ = (
        "_asked_for",
        "_block",
        "_can_time_samples",
        "_fetch_sampler",
        "_is_batch",
        "_is_indexed",
        "_process_cpu",
        "_quick_ones",
        "_size",
    )

    def __init__(self, fetcher: Any, can_time_samples: bool) -> None:
        self._can_time_samples = can_time_samples
        self._is_batch = bool(fetcher.auto_collation)
        self._is_indexed = self._is_batch and not hasattr(fetcher, "dataset_iter")
        self._block: Any = None
        self._fetch_sampler: FetchSampler | None = None
        self._quick_ones = 0  # in a row

    def begin_fetch(self, recorder: Recorder, producer: Producer, fetcher: Any, keys: Any) -> Call:
        """The fetcher and the keys that it returns will make torch fill in the block."""
        is_timed = not recorder.flags[_THINNED_AT] or recorder.budget.times_next_fetch(producer.subject)
        is_timed &= self._can_time_samples
        if is_timed and self._is_indexed and type(keys) is list and not hasattr(fetcher.dataset, "__getitems__"):
            self._size = self._asked_for = size = len(keys)  # the usual case, decided quickly
            block = recorder.sample_block(size, keys)
            block.items, keys = keys, block
        else:
            self._asked_for = (len(keys) if type(keys) in PLAIN_SEQUENCES else UNKNOWN) if self._is_batch else 1
            block, fetcher, keys = (
                _plan(recorder, fetcher, keys) if is_timed else (recorder.sample_block(0), fetcher, keys)
            )
            self._size = block.size or self._asked_for
        # In the loop's process, other threads' CPU time can be put down to the fetch only if the main thread fetches.
        is_worth_it = self._quick_ones < _QUICK_IN_A_ROW and (producer.in_worker or recorder.tid() == os.getpid())
        self._process_cpu = family_cpu() if is_worth_it else 0
        event = recorder.begin(_FETCH, producer.subject, producer.epoch, producer.batch, block.position)
        fetch_sampler = self._fetch_sampler
        if fetch_sampler is None or fetch_sampler.recorder is not recorder or fetch_sampler.tid != event.tid:
            fetch_sampler = self._fetch_sampler = sampler_for(recorder, producer.subject)
        fetch_sampler.open(block, is_timed)
        if recorder.loading is not None:
            recorder.loading.add(event)
        self._block = block
        if not self._is_batch:
            block.stamp()
        return (fetcher, keys), self, producer, event, fetch_sampler

    def will_run_out_of_keys(self) -> bool:
        """Whether this fetch's block will mark the start of collation by itself. A stream may end before its keys."""
        return self._is_indexed and self._block.items is not None

    def begin(self, recorder: Recorder, arguments: Arguments) -> None:
        """As collation begins."""
        if (block := self._block) is not None:
            if not self._is_batch:
                block.stamp()
            elif arguments and type(arguments[0]) is list:
                self._size = len(arguments[0])
            block.start_collating()

    def end(self, call: Call, data: object, error: BaseException | None) -> None:
        """As a fetch ends. Collation ends with it, so `begin` does not ask for this."""
        (fetcher, _), _, producer, event, fetch_sampler = call
        recorder = fetch_sampler.recorder
        fetch_sampler.close()
        ended = event.end(error, self._size if error is None else 0)
        self._quick_ones = self._quick_ones + 1 if ended[0] - event.started[0] < _QUICK_NS else 0
        if self._process_cpu:
            self._block.write(_PROCESS_CPU, family_cpu() - self._process_cpu)
        self._block = None
        if recorder.loading:
            recorder.loading.discard(event)
        if error is not None:
            note_failure(recorder, error)
        elif self._size != self._asked_for and (self._asked_for != UNKNOWN or recorder.budget.thinned_at):
            publish_size(recorder, producer.loader, producer.epoch, producer.batch, self._size)
        if producer.watch:
            count_fetch(producer.watch, fetcher)


class Fetching:
    def __init__(self, fetch: object) -> None:
        self._is_unpatched = is_torchs(fetch)  # the program's own replacement could tell a block from a list

    def begin(self, recorder: Recorder, arguments: Arguments) -> Call | None:
        if not (producer := recorder.local.producer) or len(arguments) != 2:
            return None
        fetcher, keys = arguments
        if producer.fetcher is None or producer.fetcher() is not fetcher:
            producer.fetcher, producer.timer = weakref.ref(fetcher), FetchTimer(fetcher, self._is_unpatched)
        timer: FetchTimer = producer.timer
        call = timer.begin_fetch(recorder, producer, fetcher, keys)
        if not timer.will_run_out_of_keys() and timing_of(wrapper_in(fetcher.collate_fn)) is not timer:
            fetcher.collate_fn = StandIn(timed(probe, original_of(fetcher.collate_fn), timer))
        return call

    def end(self, call: Call, data: object, error: BaseException | None) -> None:
        call[1].end(call, data, error)


@probe.on_import(MODULE)
def _time_fetches(module: ModuleType) -> None:
    for kind in (module._utils.fetch._MapDatasetFetcher, module._utils.fetch._IterableDatasetFetcher):
        session.on_stop(probe.time(kind, "fetch", Fetching(kind.fetch)))


def _plan(recorder: Recorder, fetcher: Any, keys: Any) -> tuple[SampleBlock, Any, Any]:
    """Return the fetch's block, and the fetcher and keys that will make torch fill it in."""
    if hasattr(fetcher, "dataset_iter"):
        block = recorder.sample_block(len(keys) if fetcher.auto_collation else 1)
        block.items = keys if fetcher.auto_collation else None
        return block, fetcher, block if fetcher.auto_collation else keys
    if fetcher.auto_collation and type(keys) not in PLAIN_SEQUENCES and not is_array(keys):
        # The keys may be lazy, and drawing them early could change the order in which random numbers are drawn.
        return recorder.sample_block(0), fetcher, keys
    listed = list(keys) if fetcher.auto_collation else [keys]
    *subsets, (dataset, dataset_keys) = through_subsets(fetcher.dataset, listed)
    block = recorder.sample_block(len(listed), listed, dataset_keys if subsets else None)
    if not fetcher.auto_collation or getattr(dataset, "__getitems__", None):  # one call loads it all
        return block, fetcher, keys
    block.items = listed
    if len(subsets) > 1:  # only the innermost has the loop that loads samples
        fetcher = copy.copy(fetcher)
        fetcher.dataset, block.items = timed_within([subset for subset, _ in subsets], block), subsets[-1][1]
        return block, fetcher, keys
    return block, fetcher, block
