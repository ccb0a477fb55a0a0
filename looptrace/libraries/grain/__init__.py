"""Google's Grain: datasets and loaders, with their reading threads and worker processes."""

from looptrace.plugins import DEPTHS, WIDTHS, Library, Setting

NUM_THREADS = Setting("num_threads", "threads", WIDTHS)

LIBRARY = Library(
    probes={},
    kind="grain",
    title="Grain dataset",
    settings=(
        NUM_THREADS,
        Setting("num_workers", "workers", (0, *WIDTHS), least=0),
        Setting("prefetch_buffer_size", "depth", DEPTHS, most=1_000_000),
        Setting("per_worker_buffer_size", "depth", DEPTHS, needs_workers=True),
    ),
    loader_files=r"/grain/_src/",
    entry_functions=("_getitem", "_worker_loop"),
)
