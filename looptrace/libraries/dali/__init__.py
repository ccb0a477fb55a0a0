"""NVIDIA DALI: pipelines, their Python sources, and the C++ threads that run their operators."""

from looptrace.plugins import DEPTHS, WIDTHS, Library, Setting

PY_NUM_WORKERS = Setting("py_num_workers", "workers", WIDTHS)
NUM_THREADS = Setting("num_threads", "threads", WIDTHS)
PREFETCH_QUEUE_DEPTH = Setting("prefetch_queue_depth", "depth", DEPTHS)
SOURCE_QUEUE_DEPTH = Setting("source_queue_depth", "depth", DEPTHS, spelling="external_source's prefetch_queue_depth")

LIBRARY = Library(
    probes={
        "nvidia.dali": (
            ".probe.hooks",
            ".probe.graph",
            ".probe.dataset_state",
            ".probe.overrides",
            ".probe.data_check",
        ),
        "nvidia.dali.plugin.base_iterator": (".probe.hooks",),
        "nvidia.dali.plugin.pytorch": (".probe.hooks",),
        "nvidia.dali.plugin.jax.iterator": (".probe.hooks",),
        "nvidia.dali.plugin.pytorch.experimental.proxy": (".probe.beyond_pipelines",),
        "nvidia.dali.experimental.dynamic._ops": (".probe.beyond_pipelines",),
    },
    kind="dali",
    title="DALI pipeline",
    settings=(PY_NUM_WORKERS, NUM_THREADS, PREFETCH_QUEUE_DEPTH, SOURCE_QUEUE_DEPTH),
    loader_files=r"/nvidia/dali/(_multiproc/|pipeline\.py|external_source\.py|_utils/external_source_impl\.py|plugin/)",
    entry_functions=("worker", "get_batch"),
)
