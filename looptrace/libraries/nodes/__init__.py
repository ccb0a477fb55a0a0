"""torchdata.nodes: a Loader over a chain of mappers, batchers and prefetchers."""

from looptrace.plugins import DEPTHS, WIDTHS, Library, Setting

NUM_WORKERS = Setting("num_workers", "workers", (0, *WIDTHS), least=0)
IN_ORDER = Setting("in_order", "order", (False,), risk="Elements arrive in another order in each run.")
PREFETCH_FACTOR = Setting("prefetch_factor", "depth", DEPTHS)

PIN_MEMORY = "PinMemory"

LIBRARY = Library(
    probes={"torchdata.nodes": (".probe", ".compiled"), "torch._dynamo.eval_frame": (".compiled",)},
    kind="nodes",
    title="torchdata Loader",
    settings=(NUM_WORKERS, IN_ORDER, PREFETCH_FACTOR),
    loader_files=r"/torchdata/nodes/",
    entry_functions=("_apply_udf",),
)
