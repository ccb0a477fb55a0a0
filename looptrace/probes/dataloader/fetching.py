"""Samples and collation, in a worker or in the loop's own thread.

The dataset is never wrapped. torch's own loop is handed a stand-in for the batch's keys, which
reads the clock each time it is asked for the next one.
"""

import copy
import sys
from collections.abc import Sequence
from typing import Any

from looptrace.capture.clock import family_cpu
from looptrace.capture.probe import Hook
from looptrace.capture.recorder import Recorder
from looptrace.capture.sheet import SampleSheet
from looptrace.format import UNKNOWN, Kind
from looptrace.probes.dataloader.frameworks import is_array
from looptrace.probes.dataloader.state import MODULE, Producer, probe
from looptrace.probes.failures import note_failure
from looptrace.probes.inside.look import open_look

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
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise


@probe.around(MODULE, "_utils.fetch._MapDatasetFetcher.fetch")
@probe.around(MODULE, "_utils.fetch._IterableDatasetFetcher.fetch")
def _fetch(recorder: Recorder, fetcher: Any, keys: Any) -> Hook:
    producer: Producer | None = getattr(recorder.local, "producer", None)
    if producer is None:
        return
    collate = fetcher.collate_fn
    if type(collate) is not _Collate:
        collate = fetcher.collate_fn = _Collate(fetcher)
    sheet, arguments = _plan(recorder, fetcher, keys)
    collate.sheet, collate.size = sheet, len(sheet) or UNKNOWN
    process_cpu = producer.in_worker and family_cpu()
    event = recorder.begin(_FETCH, producer.subject, producer.epoch, producer.batch, sheet.position)
    look = open_look(recorder, producer.subject, sheet)
    if not fetcher.auto_collation:
        sheet.stamp()
    _, error = yield arguments
    look.close()
    collate.sheet = None
    event.end(error, 0 if error else collate.size)
    if error is not None:
        note_failure(recorder, error)
    if process_cpu:
        sheet.set_process_cpu(family_cpu() - process_cpu)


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
