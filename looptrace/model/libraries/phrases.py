"""The parts of findings that name a library's own functions and arguments. Some are templates for str.format."""

_PYTHON = {
    "more": "More {setting}",
    "raise": "Raise {setting} from {count}. Each worker costs memory.",
    "no workers": "With {setting}=0, loading and the step take turns in one thread",
    "source's thread": "the training thread",
    "use processes": "Use processes as workers",
    "profile the step": "profile the step, for example with torch.profiler",
    "limit threads": "Limit each worker to {threads}: OMP_NUM_THREADS={n}, OPENBLAS_NUM_THREADS={n} and "
    "MKL_NUM_THREADS={n} in the environment, or cv2.setNumThreads({n}) as the worker starts.",
    "declared threads": "Something calls torch.set_num_threads({declared}) in the workers; make it {n}.",
    "hold arrays": "Keep large collections in NumPy arrays, tensors or Arrow tables, not in lists or dicts of Python "
    "objects.",
}

DATALOADER = _PYTHON | {
    "library": "torch",
    "loader": "DataLoader",
    "dataset": "dataset",
    "worker": "worker",
    "init": "worker_init_fn",
    "collate": "collate_fn",
    "fork": "multiprocessing_context='fork'",
    "rebuilt": "The DataLoader is built anew each time, so persistent_workers alone keeps nothing: keep one "
    "DataLoader, change what its sampler yields, and then set persistent_workers=True.",
    "spread": "even shards for all workers",
    "shard": "Every worker runs the whole of __iter__. Give each its own files or range to read, by "
    "torch.utils.data.get_worker_info().id and .num_workers.",
    "seed": "in worker_init_fn, from torch.initial_seed()",
    "reshuffle": "Call sampler.set_epoch(epoch) before each epoch, or stop seeding the sampler's generator anew.",
    "pin less": "Pin less: return uint8 and convert on the GPU, or try pin_memory=False.",
    "setup": "For a DataPipe, iter() pickles the whole graph to find its parts. Keep large fields out of it: hold "
    "paths, and load the data in __iter__.",
    "discards": "Accelerate has every rank read the whole stream and keep one part in {ranks}.",
    "split by rank": "Give each rank its own shards, for example with datasets.distributed.split_dataset_by_node, and "
    "do not pass that loader to prepare().",
    "loads for all": "Accelerate reads this stream on rank 0 alone and sends each rank its batch (dispatch_batches).",
    "dispatch": "Give rank 0 more workers, or give each rank its own shards and loader. dispatch_batches=False alone "
    "makes every rank read the whole stream.",
}

PIPELINE = _PYTHON | {
    "library": "DALI",
    "loader": "pipeline",
    "dataset": "source",
    "worker": "Python worker",
    "init": "the source's set-up",
    "collate": "collation",
    "fork": "py_start_method='fork'",
    "spread": "a parallel source with no state",
    "seed": "from sample_info.idx_in_epoch",
    "send less": "Return less from the source: encoded bytes, or uint8 at the final size, and let operators expand it.",
    "stateless": "Rewrite it as a function of SampleInfo with no state, so that any worker can load any sample.",
    "parallel": "Give external_source a function of SampleInfo with no state, and parallel=True; py_num_workers then "
    "applies. Workers get their own copy of the source, and must start before CUDA does or use spawn.",
    "operators": "dali-operators",
    "feeding hook": "iter_setup",
    "operator python_function": "python_function runs one sample at a time, under the GIL. Replace it with DALI's own "
    "operators, or move its work into a parallel external_source.",
    "reader": "The reader's one thread waits for storage. Use faster storage, or larger files such as TFRecord.",
    "offload": "With a GPU, device='mixed' and 'gpu' move decoding and other operators there.",
}

WATCHED = DATALOADER | {
    "library": "Python",
    "dataset": "loader",
    "more": "Moving it to workers",
    "no workers": "Loading and the step take turns in one thread",
    "raise": "Call it from the __iter__ of an IterableDataset, and give that to DataLoader(dataset, batch_size=None, "
    "num_workers=...). Return CPU tensors from it, and move them to the GPU in the loop.",
}

_CHAIN = _PYTHON | {
    "loader": "loader",
    "dataset": "dataset",
    "collate": "batching",
    "fork": "threads",
    "source's thread": "one thread",
    "feeding hook": "next",
    "rebuilt": "Make the loader endless, so that its workers start once.",
    "setup": "Make the loader endless, or its epochs longer, so that its threads start less often.",
}

GRAIN = _CHAIN | {
    "library": "Grain",
    "worker": "reading thread",
    "init": "worker_init_fn",
    "raise": "Raise {setting} from {count}.",
    "parallel": "Do the costly work in a MapDataset, before to_iter_dataset(), or add .mp_prefetch().",
    "use processes": "Add .mp_prefetch(grain.MultiprocessingOptions(num_workers=...)), and lower num_threads",
}

NODES = _CHAIN | {
    "library": "torchdata",
    "init": "the mapper's set-up",
    "parallel": "Have the source yield only keys, and do the reading in a ParallelMapper.",
    "use processes": "Give that ParallelMapper method='process'",
}
