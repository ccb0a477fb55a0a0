"""The parts of findings that name a loader's own functions and arguments. Some are templates for `str.format`.

These suit any loader. A library's model replaces those that it can say better.
"""

PHRASES = {
    "library": "Python",
    "loader": "loader",
    "dataset": "dataset",
    "worker": "worker",
    "init": "each worker's set-up",
    "collate": "batching",
    "fetches": "batches",
    "fork": "threads",
    "source's thread": "the training thread",
    "feeding hook": "next",
    "operators": "operators",
    "spread": "data that any worker can load",
    "more": "More {worker}s",
    "raise": "Raise {setting} from {count}. Each worker costs memory.",
    "no workers": "With {setting}=0, loading and the step take turns in one thread",
    "overridden": "",  # Only for a loader whose library gave it fewer workers than the user asked for.
    "larger batches": "Raise batch_size",
    "use processes": "Use processes as workers",
    "parallel": "Have the source yield only keys, and do the reading in the workers.",
    "shard": "Give each worker its own files or range to read.",
    "few blocks": "Each worker takes a whole block, and an epoch has only {blocks}.",
    "more blocks": "Split the data into about {blocks} blocks.",
    "seed": "from the worker's id",
    "reshuffle": "Give the shuffle a new seed in each epoch.",
    "rebuilt": "Make the loader endless, so that its workers start once.",
    "setup takes": "Starting an epoch takes {seconds} in the main process, before any sample is asked for.",
    "setup": "Make the loader endless, or its epochs longer, so that its threads start less often.",
    "profile the step": "profile the step, for example with torch.profiler",
    "limit threads": "Limit each worker to {threads}: OMP_NUM_THREADS={n}, OPENBLAS_NUM_THREADS={n} and "
    "MKL_NUM_THREADS={n} in the environment, or cv2.setNumThreads({n}) as the worker starts.",
    "declared threads": "Something calls torch.set_num_threads({declared}) in the workers; make it {n}.",
    "hold arrays": "Keep large collections in NumPy arrays, tensors or Arrow tables, not in lists or dicts of Python "
    "objects.",
}
