"""Google's Grain: datasets and loaders, with their reading threads and worker processes."""

from looptrace.plugins import DEPTHS, WIDTHS, Library, Setting

NUM_THREADS = Setting("num_threads", "threads", (0, *WIDTHS))
NUM_WORKERS = Setting("num_workers", "workers", (0, *WIDTHS), least=0)
PREFETCH_BUFFER_SIZE = Setting("prefetch_buffer_size", "depth", DEPTHS, most=1_000_000)
PER_WORKER_BUFFER_SIZE = Setting("per_worker_buffer_size", "depth", DEPTHS, needs_workers=True)

LIBRARY = Library(
    probes={
        "grain._src.python.data_loader": (".probe",),
        "grain._src.python.dataset.dataset": (".probe",),
        "grain._src.python.dataset.transformations.prefetch": (".probe",),
        "grain._src.python.dataset.transformations.process_prefetch": (".probe",),
    },
    kind="grain",
    title="Grain dataset",
    settings=(NUM_THREADS, NUM_WORKERS, PREFETCH_BUFFER_SIZE, PER_WORKER_BUFFER_SIZE),
    loader_files=r"/grain/_src/",
    entry_functions=("_getitem", "_worker_loop"),
)
