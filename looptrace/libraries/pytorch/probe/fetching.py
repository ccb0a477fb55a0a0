"""Samples and collation, in a worker or in the loop's own thread.

The dataset is never wrapped. torch's own loop is handed a stand-in for the batch's keys, which
reads the clock each time it is asked for the next one.
"""

import copy
import os
from collections.abc import Callable
from typing import Any

from looptrace.format import UNKNOWN, Block, Kind, Shared
from looptrace.libraries.pytorch.probe.frameworks import PLAIN_SEQUENCES, is_array
from looptrace.libraries.pytorch.probe.state import MODULE, Producer, probe
from looptrace.libraries.pytorch.probe.subsets import is_torchs, through_subsets, timed_within
from looptrace.probes.failures import note_failure
from looptrace.probes.inside.fetch_sampling import FetchSampler, sampler_for
from looptrace.probes.prefetching.observer import LOADING_FILES
from looptrace.probes.totals import publish_size
from looptrace.record import session
from looptrace.record.clock import family_cpu
from looptrace.record.event_writer import Event
from looptrace.record.recorder import Recorder
from looptrace.record.sample_block import SampleBlock
from looptrace.record.tracebacks import drop_this_frame, unseen_by_warnings

_FETCH, _PROCESS_CPU, _THINNED_AT = Kind.FETCH, int(Block.PROCESS_CPU), int(Shared.THINNED_AT)
# Reading the CPU time of a process's other threads costs more than a quick fetch does, so it is not read after this
# many quick fetches in a row.
_QUICK_NS, _QUICK_IN_A_ROW = 500_000, 16

LOADING_FILES.append(__file__)


class _FetchTimer:
    """Times one fetcher's fetches. It stands in for its collate_fn, to see where loading ends and how much came."""

    def __init__(self, fetcher: Any, can_time_samples: bool) -> None:
        self._can_time_samples = can_time_samples
        self._collate = fetcher.collate_fn
        self._is_batch = fetcher.auto_collation
        self._is_indexed = self._is_batch and not hasattr(fetcher, "dataset_iter")
        self._block: Any = None
        self._fetch_sampler: FetchSampler | None = None
        self._quick_ones = 0  # in a row

    def begin(
        self, recorder: Recorder, producer: Producer, fetcher: Any, keys: Any
    ) -> tuple[Any, Any, Event, FetchSampler]:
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
        self._process_cpu = is_worth_it and family_cpu()
        event = recorder.begin(_FETCH, producer.subject, producer.epoch, producer.batch, block.position)
        fetch_sampler = self._fetch_sampler
        if fetch_sampler is None or fetch_sampler.recorder is not recorder or fetch_sampler.tid != event.tid:
            fetch_sampler = self._fetch_sampler = sampler_for(recorder, producer.subject)
        fetch_sampler.open(block, is_timed)
        self._block = block
        if not self._is_batch:
            block.stamp()
        return fetcher, keys, event, fetch_sampler

    @unseen_by_warnings
    def __call__(self, data: Any) -> Any:
        if (block := self._block) is not None:
            if not self._is_batch:
                block.stamp()
            elif type(data) is list:
                self._size = len(data)
            block.start_collating()
        try:
            return self._collate(data)
        except BaseException as error:
            drop_this_frame(error)
            raise

    def end(self, producer: Producer, event: Event, fetch_sampler: FetchSampler, error: BaseException | None) -> None:
        fetch_sampler.close()
        ended = event.end(error, self._size if error is None else 0)
        self._quick_ones = self._quick_ones + 1 if ended[0] - event.started[0] < _QUICK_NS else 0
        if self._process_cpu:
            self._block.write(_PROCESS_CPU, family_cpu() - self._process_cpu)
        self._block = None
        if error is not None:
            note_failure(fetch_sampler.recorder, error)
        elif self._size != self._asked_for and (self._asked_for != UNKNOWN or fetch_sampler.recorder.budget.thinned_at):
            publish_size(fetch_sampler.recorder, producer.loader, producer.epoch, producer.batch, self._size)


@probe.instead_of(MODULE, "_utils.fetch._MapDatasetFetcher.fetch")
@probe.instead_of(MODULE, "_utils.fetch._IterableDatasetFetcher.fetch")
def _time_fetches(original: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    is_unpatched = is_torchs(original)  # the program's own replacement could tell a block from a list

    def fetch(fetcher: Any, possibly_batched_index: Any) -> Any:
        keys, event = possibly_batched_index, None
        try:
            if not probe.has_failed and (recorder := session.recorder()) and (producer := recorder.local.producer):
                if type(timer := fetcher.collate_fn) is not _FetchTimer:
                    timer = fetcher.collate_fn = _FetchTimer(fetcher, is_unpatched)
                fetcher, keys, event, fetch_sampler = timer.begin(recorder, producer, fetcher, keys)
        except Exception as failure:
            probe.fail(failure)
        try:
            data = original(fetcher, keys)
        except BaseException as error:
            drop_this_frame(error)
            if event:
                probe.attempt(timer.end, producer, event, fetch_sampler, error)
            raise
        if event:
            try:
                timer.end(producer, event, fetch_sampler, None)
            except Exception as failure:
                probe.fail(failure)
        return data

    return fetch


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
