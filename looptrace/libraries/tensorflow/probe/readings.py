"""Reads the times that tf.data's autotuner keeps for each stage anyway, and matches them to the user's stages.

The autotuner sees the pipeline as TensorFlow has rewritten it, with stages fused, dropped and added. It also forgets a
stage's iterator once that has run out, so each reading gives rates since the last one, and no totals.
"""

from typing import Any, NamedTuple

from looptrace.libraries.tensorflow.probe.stages import Stage, kind_of

_FUSED = {"MapAndBatch": "Map", "ShuffleAndRepeat": "Shuffle"}
_MAKE_DATASETS = ("FlatMap", "Interleave")


class Row(NamedTuple):
    """What one stage did between two readings."""

    nanoseconds: int
    """Summed over its threads, and without the time of the stages that feed it."""
    elements: int
    per_batch: float
    """How many of its elements go into one of the loop's."""
    width: int = 0
    """How many elements it works on at once, or zero if it runs in its consumer's thread."""
    buffer: int = 0
    """How many finished ones a prefetch keeps."""
    is_fused: bool = False
    """It is a map that writes straight into a batch."""


class Reading:
    def __init__(self, model: Any, last: Stage, earlier: "Reading | None") -> None:
        self._nodes = model.nodes
        self._before = earlier._totals if earlier else {}
        self._totals: dict[int, tuple[int, int]] = {
            number: (node.processing_time, node.num_elements) for number, node in model.nodes.items()
        }
        self.rows: dict[Stage, Row] = {}
        """A stage that has none was merged into a later one, or has run out."""
        self.added_prefetch = 0
        """The buffer of the prefetch that TensorFlow put at the end, if it did."""
        for node in self._inputs(self._nodes[model.output])[:1]:
            if kind_of(node.name) == "Prefetch" != last.kind:
                self.added_prefetch = _parameter(node, "buffer_size")
                self._match(last, next(iter(self._inputs(node)), None), 1.0)
            else:
                self._match(last, node, 1.0)
        self._nodes, self._before = {}, {}

    def _inputs(self, node: Any) -> list[Any]:
        return [self._nodes[number] for number in sorted(node.inputs) if number in self._nodes]

    def _since(self, node: Any) -> tuple[int, int]:
        time, elements = self._before.get(node.id, (0, 0))
        return max(0, node.processing_time - time), max(0, node.num_elements - elements)

    def _time_beneath(self, node: Any) -> int:
        return self._since(node)[0] + sum(map(self._time_beneath, self._inputs(node)))

    def _match(self, stage: Stage, node: Any, per_batch: float) -> None:
        if node is None:
            return
        kind = kind_of(node.name)
        if found := _first_of_kind(stage, _FUSED.get(kind, kind)):
            stage = found
        elif stage.inputs and self._inputs(node):  # TensorFlow added it.
            self._match(stage, self._inputs(node)[0], per_batch)
            return
        (time, elements), inputs = self._since(node), self._inputs(node)
        if kind == "MapAndBatch":  # It counts the batches that it has handed on, and works ahead of those.
            elements = self._since(inputs[0])[1] if inputs else round(elements * node.ratio)
            per_batch *= node.ratio
        while kind == "Cache" and inputs and kind_of(inputs[0].name) == kind:
            time, inputs = time + self._since(inputs[0])[0], self._inputs(inputs[0])
        # The iterator of its input is made with it. Those of the datasets that it opens come later.
        own = [each for each in inputs if each.id == node.id + 1] if kind in _MAKE_DATASETS else inputs
        own = own if len(own) == len(stage.inputs) else []
        opened = [each for each in inputs if all(each.id != other.id for other in own)]
        if yielded := sum(self._since(each)[1] for each in opened):
            time += round(sum(map(self._time_beneath, opened)) * elements / yielded)
        width, buffer = _parameter(node, "parallelism"), _parameter(node, "buffer_size") * (kind == "Prefetch")
        self.rows[stage] = Row(time, elements, per_batch, width, buffer, kind == "MapAndBatch")
        for feeder, each in zip(stage.inputs, own, strict=False):
            ratio = 1.0 if kind == "MapAndBatch" else node.ratio or each.num_elements / max(1, node.num_elements)
            self._match(feeder, each, per_batch * ratio)
        if kind == "Cache" and not inputs:  # It is full, so nothing before it runs.
            self.rows |= {each: Row(0, 1, 0.0) for each in stage.upstream() if each is not stage}


def _first_of_kind(stage: Stage, kind: str) -> Stage | None:
    """Those that are passed over do nothing, or were fused into it."""
    while stage.kind != kind:
        if len(stage.inputs) != 1:
            return None
        (stage,) = stage.inputs
    return stage


def _parameter(node: Any, name: str) -> int:
    """As it is now. One that is left to the autotuner is negative until that has run."""
    found = next((each for each in node.parameters if each.name == name), None)
    return max(1, round(found.state_value if found.state_value > 0 else found.value)) if found else 0
