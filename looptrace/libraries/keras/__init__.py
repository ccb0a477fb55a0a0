"""Keras 3: a PyDataset under `fit`, `evaluate` or `predict`, on any backend."""

from looptrace.plugins import WIDTHS, Library, Setting

ADAPTER = "keras.src.trainers.data_adapters.py_dataset_adapter"
TF_ADAPTER = "keras.src.trainers.data_adapters.tf_dataset_adapter"

WORKERS = Setting("workers", "workers", WIDTHS, least=0)
USE_MULTIPROCESSING = Setting(
    "use_multiprocessing",
    "processes",
    (True,),
    risk="Each process has its own copy of the dataset, and forked ones all start with the same np.random state. "
    "__getitem__ must not use TensorFlow, JAX or the GPU.",
)
MAX_QUEUE_SIZE = Setting("max_queue_size", "depth", (4, 10, 20, 40))

LIBRARY = Library(
    probes={ADAPTER: (".probe.hooks",), TF_ADAPTER: (".probe.hooks",)},
    kind="keras",
    title="Keras PyDataset",
    settings=(WORKERS, USE_MULTIPROCESSING, MAX_QUEUE_SIZE),
    loader_files=r"/keras/src/trainers/(data_adapters/|epoch_iterator\.py)",
    entry_functions=("get_index", "_finite_generator", "_infinite_generator"),
)

TICKETS_IN_AN_EPOCH = 2**32
"""A batch may reach the loop an epoch after it was loaded, so each wait's value is the ticket of the batch that it got.
That is this many times the loading's epoch plus two, plus the number that the loading's span has for a batch."""


def has_pool(workers: int, use_multiprocessing: bool) -> bool:
    """One thread is the loop's own."""
    return workers > (0 if use_multiprocessing else 1)
