"""litdata: the stages inside a StreamingDataset's samples, and its loader, which is recorded as a DataLoader."""

from looptrace.plugins import Library

LIBRARY = Library(
    probes={
        "litdata.streaming.dataset": (".probe.stages",),
        "litdata.streaming.dataloader": (".probe.own_workers", ".probe.overrides"),
    },
    loader_files=r"/litdata/streaming/dataloader\.py",
    entry_functions=("_run_worker_epoch", "_iceoryx2_worker_entry"),
)
