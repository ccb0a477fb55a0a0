"""TensorFlow's tf.data: a chain of stages that run on TensorFlow's own threads, and may call back into Python."""

from looptrace.plugins import WIDTHS, Library, Setting

DATASETS = "tensorflow.python.data.ops.dataset_ops"
FUNCTIONS = "tensorflow.python.data.ops.structured_function"
ITERATORS = "tensorflow.python.data.ops.iterator_ops"
MAP = "tensorflow.python.data.ops.map_op"
INTERLEAVE = "tensorflow.python.data.ops.interleave_op"
CALLBACKS = "tensorflow.python.ops.script_ops"
DISTRIBUTED = "tensorflow.python.distribute.input_lib"

NUM_PARALLEL_CALLS = Setting(
    "num_parallel_calls",
    "workers",
    WIDTHS,
    risk="Elements keep their order, but the function runs on several at once, so its random draws do not.",
)
PREFETCH = Setting("prefetch", "depth", (1, 2, 4, 8, 16), least=0)

LIBRARY = Library(
    probes={
        **dict.fromkeys((DATASETS, FUNCTIONS, ITERATORS, CALLBACKS, DISTRIBUTED), (".probe.hooks",)),
        **dict.fromkeys((MAP, INTERLEAVE), (".probe.overrides",)),
    },
    kind="tensorflow",
    title="tf.data Dataset",
    settings=(NUM_PARALLEL_CALLS, PREFETCH),
    loader_files=r"/tensorflow/python/(data/ops/|ops/(script_ops|gen_dataset_ops)\.py|autograph/impl/api\.py)",
    entry_functions=("generator_py_func",),
)

TITLE = "tf.data"
