"""torchdata's StatefulDataLoader. It has the DataLoader's design in classes of its own, and is recorded as one."""

from looptrace.plugins import Library

_DATALOADERS = "looptrace.libraries.pytorch.probe"

LIBRARY = Library(
    probes={
        "torchdata.stateful_dataloader.stateful_dataloader": (
            ".probe",
            f"{_DATALOADERS}.dataset_state",
            f"{_DATALOADERS}.overrides",
            f"{_DATALOADERS}.data_check",
        )
    },
    loader_files=r"/torchdata/stateful_dataloader/",
    entry_functions=("_worker_loop", "_next_index"),
)
