"""The only code that touches torch or DALI. Each probe is a module with a `probe` attribute."""

# Each module whose import we wait for, and the probes in this package that then install themselves.
PROBES = {
    "multiprocessing.process": ["processes"],
    "multiprocessing.reduction": ["processes"],
    "multiprocessing.popen_fork": ["processes"],
    "multiprocessing.popen_forkserver": ["processes"],
    "torch.utils.data.dataloader": ["dataloader", "dataset_state", "overrides"],
    "nvidia.dali": ["dali", "overrides"],
    "nvidia.dali.plugin.pytorch": ["dali"],
}
