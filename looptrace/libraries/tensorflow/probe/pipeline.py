"""One iterator over a dataset: the loop's waits for it, and readings of its stages."""

import sys
import time
from typing import Any

from looptrace.format import UNKNOWN, Kind
from looptrace.libraries.keras.probe import trainers
from looptrace.libraries.tensorflow import LIBRARY, TITLE
from looptrace.libraries.tensorflow.probe.readings import Reading
from looptrace.libraries.tensorflow.probe.stages import Stage, describe, elements_in_a_batch, pool_threads, site_of
from looptrace.probes import data_check
from looptrace.probes.batch_sizes import rows_if_a_batch
from looptrace.probes.chains import Chain, Place, chain_for
from looptrace.record.clock import Moment
from looptrace.record.probe import Hook
from looptrace.record.recorder import Recorder

_AUTOTUNER = "tensorflow.python.data.experimental.ops.iterator_model_ops"
_PROMPTLY_NS = 50_000_000
_LEAST_INTERVAL_NS, _READINGS_IN_AN_E_FOLD = 250_000_000, 30
_EARLY_EPOCHS = 3  # in which the stages are also read at each power of two, in case an epoch is short
_NO_FORK = "tf.data runs on TensorFlow's own threads, which the forked process that checks a loader would lack"


class _Schedule:
    """When to read a loader's stages. A reading takes about 0.4 ms and leaves a note, so they grow ever rarer."""

    def __init__(self) -> None:
        self._began = self._last = time.monotonic_ns()

    def is_due(self, epoch: int, batches: int) -> bool:
        now = time.monotonic_ns()
        interval = max(_LEAST_INTERVAL_NS, (now - self._began) // _READINGS_IN_AN_E_FOLD)
        if now < self._last + interval and not (epoch < _EARLY_EPOCHS and batches.bit_count() == 1):
            return False
        self._last = now
        return True


class Pipeline:
    """Its epoch begins with its first element, since Keras makes iterators that it never uses."""

    def __init__(self, recorder: Recorder, dataset: Any, making: tuple[Moment, Moment], is_distributed: bool) -> None:
        self._recorder, self._making, self._maker = recorder, making, recorder.tid()
        self._last, self._site, options = describe(dataset), site_of(dataset), dataset._options_attr
        rewrites = options.experimental_optimization
        self._facts: dict[str, Any] = {
            "pool_threads": pool_threads(dataset),
            "fuses_batches": False not in (rewrites.map_and_batch_fusion, rewrites.apply_default_optimizations),
            "is_distributed": is_distributed,
        }
        self._stages = list(self._last.upstream())
        self._chain: Chain | None = None
        self._reading: Reading | None = None
        self._waited = self._cpu_in_waits = 0
        is_debugged = sys.modules["tensorflow.python.data.ops.debug_mode"].DEBUG_MODE
        self.has_autotuner = not (is_distributed or is_debugged or options.autotune.enabled is False)
        """Asking for its times where it has none would make TensorFlow print a warning."""
        self._length = int(dataset.cardinality()) if trainers.purpose() else UNKNOWN
        """Keras counts an epoch's batches, and never asks for one more."""
        self._size = _leading_dimension(dataset.element_spec)
        self._is_batched = True if any("batch" in stage.name for stage in self._stages) else None

    @property
    def needs_the_element(self) -> bool:
        return self._is_batched is None or (self._is_batched and not self._size)

    def wait(self) -> Hook:
        chain, shared = self._chain or self._begin_epoch(), self._recorder.shared
        if shared.get("tf_last_asked") != id(self):  # Datasets that were derived from one another share callbacks.
            shared["tf_last_asked"] = id(self)
            places = {x.token: (chain, number) for number, stage in enumerate(self._stages) for x in stage.callbacks}
            shared.setdefault("tf_callbacks", {}).update(places)
        event, cpu = chain.enter(Kind.WAIT, chain.epoch, chain.batch), time.process_time_ns()
        element, error = yield None
        self._cpu_in_waits += time.process_time_ns() - cpu
        self._waited += time.monotonic_ns() - event.started[0]
        if error is not None:
            chain.has_ended = isinstance(error, StopIteration)
            chain.leave(event, error)
            return
        chain.deliver(event, chain.epoch, chain.batch, self._samples_in(element), element)
        chain.batch += 1

    def cannot_time_waits(self) -> None:
        """It then has no epoch, and so is never shown."""

    def after_a_batch(self, iterator: Any) -> None:
        recorder, chain = self._recorder, self._chain
        assert chain
        schedule = recorder.shared.setdefault("tf_schedules", {}).setdefault(chain.loader.key, _Schedule())
        if schedule.is_due(chain.epoch, chain.batch) and not recorder.budget.spent_at:
            self._read(recorder, chain, iterator)
        if chain.batch == self._length:
            chain.leave(chain.enter(Kind.WAIT, chain.epoch, chain.batch), StopIteration())
            chain.has_ended = True

    def _read(self, recorder: Recorder, chain: Chain, iterator: Any) -> None:
        about: dict[str, Any] = {"waited": self._waited, "cpu_in_waits": self._cpu_in_waits}
        self._waited = self._cpu_in_waits = 0
        if self.has_autotuner and _AUTOTUNER in sys.modules:
            model = sys.modules[_AUTOTUNER].get_model_proto(iterator)
            reading = self._reading = Reading(model, self._last, self._reading)
            about |= {"rows": [reading.rows.get(x) for x in self._stages], "added_prefetch": reading.added_prefetch}
        recorder.note("tf-data", loader=chain.loader.key, in_epoch=chain.epoch, after_batches=chain.batch, **about)

    def _begin_epoch(self) -> Chain:
        recorder, purpose, counts = self._recorder, trainers.purpose(), dict(elements_in_a_batch(self._last))
        self._is_batched = self._is_batched or bool(purpose) or None
        size = next((x.arguments["batch_size"] for x in self._stages[::-1] if "batch_size" in x.arguments), None)
        links: Any = [self._link(stage, counts[stage]) for stage in self._stages]
        facts = {"kind": LIBRARY.kind, "title": TITLE, "purpose": purpose, **self._facts}
        facts["version"] = str(vars(sys.modules["tensorflow"]).get("__version__"))
        chain = self._chain = chain_for(recorder, self._site, links, settings={"batch_size": size}, **facts)
        chain.serve(self)
        chain.next_epoch()
        recorder.shared["tf_last_asked"] = None
        if data_check.is_due(recorder, chain.loader.key):
            from looptrace.probes.data_check.checking import keep, refusal

            keep(recorder, chain.loader, refusal(_NO_FORK))
        if recorder.tid() == self._maker and time.monotonic_ns() < self._making[1][0] + _PROMPTLY_NS:
            recorder.add(Kind.PREPARE, chain.loader.subject, chain.epoch, UNKNOWN, *self._making)
        return chain

    def _link(self, stage: Stage, per_batch: float) -> dict[str, Any]:
        """Those of a `Link`'s fields that place its callbacks' spans, and then its own."""
        return {
            "name": stage.name,
            "runs_on": "threads" if stage.kind in ("Map", "Interleave") else "caller",
            "buffer": 0,
            "per_batch": per_batch * max(1, len(stage.callbacks)),
            "has_any_order": True,
            "function": stage.function,
            "place": stage.site[0] if stage.site else None,
            "inputs": [self._stages.index(each) for each in stage.inputs],
            "arguments": stage.arguments,
            "callbacks": [[each.how, each.function] for each in stage.callbacks],
            "is_the_users": stage.is_the_users,
            "is_fixed": stage.is_fixed,
        }

    def _samples_in(self, element: Any) -> int:
        if self._is_batched is None:  # A generator may yield batches.
            self._is_batched = rows_if_a_batch(element) != UNKNOWN
        return (self._size or _leading_dimension(element) or 1) if self._is_batched else 1


def place_of_a_callback(recorder: Recorder, _registry: object, token: Any, *_: object) -> Place | None:
    chain, number = recorder.shared.get("tf_callbacks", {}).get(token, (None, 0))
    is_running = chain and not chain.has_ended and chain.iterator() is not None
    return (chain.stages[number], chain.epoch, UNKNOWN) if is_running else None


def _leading_dimension(value: Any) -> int | None:
    """Of the first tensor in an element, over all replicas, or in its specification if that gives it."""
    if isinstance(value, tuple | dict):
        return next(filter(None, map(_leading_dimension, value.values() if isinstance(value, dict) else value)), None)
    if type(value).__name__ == "PerReplica":
        return sum(_leading_dimension(part) or 0 for part in value.values)
    shape = getattr(value, "shape", None)
    return shape[0] if shape is not None and shape.rank else None
