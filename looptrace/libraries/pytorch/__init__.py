"""PyTorch: its DataLoader, the frameworks that build one, and the parts of torch that tracing must get along with."""

from looptrace.plugins import DEPTHS, WIDTHS, Library, Setting

DEFAULT_PREFETCH = 2

NUM_WORKERS = Setting("num_workers", "workers", (0, *WIDTHS), least=0)
PREFETCH_FACTOR = Setting(
    "prefetch_factor", "depth", DEPTHS, risk="The sampler runs further ahead of the loop.", needs_workers=True
)
PERSISTENT_WORKERS = Setting(
    "persistent_workers",
    "persistence",
    (True,),
    risk="Later changes to the dataset, such as set_epoch, no longer reach the workers.",
    needs_workers=True,
)
IN_ORDER = Setting("in_order", "order", (False,), risk="Batches arrive in a different order in each run.")

LIBRARY = Library(
    probes={
        "torch.utils.data.dataloader": (
            ".probe.hooks",
            ".probe.dataset_state",
            ".probe.overrides",
            ".probe.data_check",
        ),
        "torch.nn.parallel.distributed": (".probe.clock_sync",),
        "torch.distributed.distributed_c10d": (".probe.ranks", ".probe.model_parallel"),
        "torch.distributed.tensor.parallel.style": (".probe.model_parallel",),
        "torch.distributed.pipelining.stage": (".probe.model_parallel",),
        "torch.cuda.graphs": (".probe.cuda_graphs",),
        "torch.accelerator.graphs": (".probe.cuda_graphs",),
        "torch.cuda.streams": (".probe.cuda_streams",),
        "torch._dynamo.trace_rules": (".probe.compiler",),
        "torch._dynamo.skipfiles": (".probe.compiler",),
    },
    kind="torch",
    title="DataLoader",
    settings=(NUM_WORKERS, PREFETCH_FACTOR, PERSISTENT_WORKERS, IN_ORDER),
    loader_files=r"/torch/utils/data/(dataloader\.py|_utils/)",
    entry_functions=("fetch", "_worker_loop", "_next_index"),
)
