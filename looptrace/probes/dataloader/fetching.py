"""Samples and collation, in a worker or in the loop's own thread.

The dataset is never wrapped. torch's own loop is handed a stand-in for the batch's keys, which
reads the clock each time it is asked for the next one.
"""

import copy
import sys
from collections.abc import Sequence
from typing import Any

from looptrace.capture.clock import family_cpu
from looptrace.capture.probe import Arguments, Halves
from looptrace.capture.recorder import Recorder
from looptrace.capture.sheet import SampleSheet
from looptrace.capture.tracebacks import drop_this_frame
from looptrace.format import UNKNOWN, Kind
from looptrace.probes.dataloader.frameworks import is_array
from looptrace.probes.dataloader.state import MODULE, Producer, probe
from looptrace.probes.failures import note_failure
from looptrace.probes.inside.look import open_look
from looptrace.probes.tally import publish_size

_FETCH = Kind.FETCH
_PLAIN_SEQUENCES = (list, tuple, range)


class _Collate:
    """Stands in for one fetcher's collate_fn, to see where loading ends and how much was loaded."""

    __slots__ = ("collate", "is_batch", "sheet", "size")

    def __init__(self, fetcher: Any) -> None:
        self.collate = fetcher.collate_fn
        self.is_batch = fetcher.auto_collation
        self.sheet: SampleSheet | None = None
        self.size = UNKNOWN

    def __call__(self, data: Any) -> Any:
        if (sheet := self.sheet) is not None:
            if not self.is_batch:
                sheet.stamp()
            elif type(data) is list:
                self.size = len(data)
            sheet.start_collating()
        try:
            return self.collate(data)
        except BaseException as error:
            drop_this_frame(error)
            raise


def _before_fetch(recorder: Recorder, args: Arguments, _: object) -> tuple[Any, Arguments]:
    producer: Producer | None = getattr(recorder.local, "producer", None)
    if producer is None:
        return None, args
    fetcher, keys = args
    collate = fetcher.collate_fn
    if type(collate) is not _Collate:
        collate = fetcher.collate_fn = _Collate(fetcher)
    is_timed = recorder.budget.times_next_fetch()
    sheet, arguments = _plan(recorder, fetcher, keys) if is_timed else (SampleSheet(recorder.writer, 0), None)
    asked_for = (len(keys) if type(keys) in (list, tuple) else UNKNOWN) if collate.is_batch else 1
    collate.sheet, collate.size = sheet, sheet.size or asked_for
    process_cpu = producer.in_worker and family_cpu()
    event = recorder.begin(_FETCH, producer.subject, producer.epoch, producer.batch, sheet.position)
    look = open_look(recorder, producer.subject, sheet, is_timed)
    if is_timed and not collate.is_batch:
        sheet.stamp()
    return (recorder, producer, collate, asked_for, sheet, event, look, process_cpu), arguments or args


def _after_fetch(state: Any, _: object, error: BaseException | None) -> None:
    recorder, producer, collate, asked_for, sheet, event, look, process_cpu = state
    look.close()
    collate.sheet = None
    event.end(error, 0 if error else collate.size)
    if error is not None:
        note_failure(recorder, error)
    elif collate.size != asked_for and recorder.budget.thinned_at:
        publish_size(recorder, producer.loader, producer.epoch, producer.batch, collate.size)
    if process_cpu:
        sheet.set_process_cpu(family_cpu() - process_cpu)


for _fetcher in ("_MapDatasetFetcher", "_IterableDatasetFetcher"):
    probe.around(MODULE, f"_utils.fetch.{_fetcher}.fetch")(Halves(_before_fetch, _after_fetch))


def _plan(recorder: Recorder, fetcher: Any, keys: Any) -> tuple[SampleSheet, tuple[Any, Any] | None]:
    """Return the fetch's sheet, and the arguments that will make torch fill it in."""
    writer = recorder.writer
    if hasattr(fetcher, "dataset_iter"):
        if not fetcher.auto_collation:
            return SampleSheet(writer, 1), None
        sheet = SampleSheet(writer, len(keys))
        return sheet, (fetcher, sheet.standing_in_for(keys))
    if not fetcher.auto_collation:
        return SampleSheet(writer, 1, [keys], _through_subsets(fetcher.dataset, [keys])[1]), None
    if type(keys) not in _PLAIN_SEQUENCES:
        if not is_array(keys):  # it may be lazy, and drawing it early could reorder random numbers
            return SampleSheet(writer, 0), None
        keys = list(keys)
    dataset, dataset_keys = _through_subsets(fetcher.dataset, keys)
    sheet = SampleSheet(writer, len(keys), keys, dataset_keys)
    if getattr(dataset, "__getitems__", None):  # truly batched: there is only the batch's time
        return sheet, None
    if dataset_keys is None:
        return sheet, (fetcher, sheet.standing_in_for(keys))
    direct = copy.copy(fetcher)
    direct.dataset = dataset
    return sheet, (direct, sheet.standing_in_for(dataset_keys))


def _through_subsets(dataset: Any, keys: Sequence[Any]) -> tuple[Any, list[Any] | None]:
    """The dataset beneath any plain Subsets, and the keys that they would pass it; None if there are none."""
    subset = sys.modules["torch.utils.data.dataset"].Subset
    inner, mapped = dataset, None
    while _acts_as(inner, subset) and (type(inner.indices) in _PLAIN_SEQUENCES or is_array(inner.indices)):
        indices = inner.indices
        try:
            mapped = [indices[key] for key in (keys if mapped is None else mapped)]
        except (IndexError, TypeError, ValueError):  # a bad key: let torch raise it in its own way
            return dataset, None
        inner = inner.dataset
    return inner, mapped


def _acts_as(dataset: Any, subset: Any) -> bool:
    kind = type(dataset)
    return issubclass(kind, subset) and all(
        getattr(kind, name, None) is getattr(subset, name, None) for name in ("__getitem__", "__getitems__")
    )
