"""torchdata.nodes: a Loader over a chain of mappers, batchers and prefetchers."""

from looptrace.plugins import DEPTHS, WIDTHS, Library, Setting

LIBRARY = Library(
    probes={},
    kind="nodes",
    title="torchdata Loader",
    settings=(
        Setting("num_workers", "workers", (0, *WIDTHS), least=0),
        Setting("in_order", "order", (False,), risk="Elements arrive in another order in each run."),
        Setting("prefetch_factor", "depth", DEPTHS),
    ),
    loader_files=r"/torchdata/nodes/",
    entry_functions=("_apply_udf",),
)
