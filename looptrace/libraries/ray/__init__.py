"""Ray Data's iterators, and the operators that feed them from Ray's workers.

Three kinds of process take part, and nothing of ours passes between them. The loop's says which execution each epoch
reads. The executor's, which may be the same, notes each execution's plan and the tasks that it submits. A worker's
times the blocks of whatever task it is given. `addressing.py` joins their records afterwards.
"""

from looptrace.plugins import WIDTHS, Library, Setting

TITLE = "Ray Data"

CONCURRENCIES = tuple(
    Setting(name, "workers", WIDTHS) for name in ("concurrency", "concurrency_2", "concurrency_3", "concurrency_4")
)
"""One for each operator, in the order that `sizing.with_settings` gives."""
NUM_BLOCKS = Setting("override_num_blocks", "threads", (4, 8, 16, 32, 64, 128, 256, 512, 1024), most=1_000_000)
PREFETCH_BATCHES = Setting("prefetch_batches", "threads", (1, 2, 3, 4), least=0)
MOST_THREADS = 4
"""Ray formats and collates on a thread for each batch that it prefetches, up to this many."""

BATCHING, FORMATTING, COLLATING, FINALIZING = range(4)
"""The `source` of each thing that the loop's own process does to a batch. The operators' follow."""
FIRST_OPERATOR = 4

LIBRARY = Library(
    probes={
        "ray.data.iterator": (".probe.iterators",),
        "ray.data.dataset": (".probe.places", ".probe.executions"),
        "ray.data._internal.block_batching.util": (".probe.batching",),
        "ray.data._internal.block_batching.iter_batches": (".probe.iterators",),
        "ray.data._internal.batcher": (".probe.batching",),
        "ray.data._internal.execution.interfaces.physical_operator": (".probe.executions",),
        "ray.data._internal.execution.operators.map_operator": (".probe.executions",),
        "ray.data._internal.execution.operators.map_transformer": (".probe.tasks",),
        "ray.data._internal.execution.streaming_executor": (".probe.executions",),
        "ray.train.v2._internal.execution.context": (".probe.train",),
    },
    kind="ray",
    title="Ray Data iterator",
    settings=(*CONCURRENCIES, NUM_BLOCKS, PREFETCH_BATCHES),
    loader_files=r"/ray/(_private/|util/tracing/)"
    r"|/ray/data/(iterator\.py|_internal/(util\.py|execution/|planner/|block_batching/))",
    entry_functions=("_wrapped_udf_map_fn", "_map_task", "_collate_batch", "_format_batch", "_finalize_batch"),
)
