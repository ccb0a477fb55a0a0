"""The only code that touches torch or DALI. Each probe is a module with a `probe` attribute."""

# Each module whose import we wait for, and the probes in this package that then install themselves.
PROBES = {
    "multiprocessing.process": ["processes"],
    "multiprocessing.reduction": ["processes"],
    "multiprocessing.popen_fork": ["processes"],
    "multiprocessing.popen_forkserver": ["processes"],
    "torch.utils.data.dataloader": ["dataloader", "inside.threads", "dataset_state", "overrides", "relay"],
    "torchdata.stateful_dataloader.stateful_dataloader": ["dataloader"],
    "nvidia.dali": ["dali", "dali.graph", "inside.threads", "dataset_state", "overrides", "relay"],
    "nvidia.dali.plugin.base_iterator": ["dali"],
    "nvidia.dali.plugin.pytorch": ["dali"],
    "nvidia.dali.plugin.jax.iterator": ["dali"],
    "torch.nn.parallel.distributed": ["clock_sync"],
    "torch.distributed.distributed_c10d": ["ranks"],
    "torch.cuda.graphs": ["device"],
    "pdb": ["debugger"],
    "concurrent.futures.thread": ["inside.threads"],
    "torchvision.transforms.transforms": ["inside.transforms"],
    "torchvision.transforms.autoaugment": ["inside.transforms"],
    "torchvision.transforms.v2._transform": ["inside.transforms"],
    "torchvision.transforms.v2._container": ["inside.transforms"],
    "albumentations.core.transforms_interface": ["inside.transforms"],
    "albumentations.core.composition": ["inside.transforms"],
    "monai.transforms.transform": ["inside.transforms"],
}
