"""torchvision, whose transforms are timed inside samples."""

from looptrace.plugins import Library

LIBRARY = Library(
    probes={
        "torchvision.transforms.transforms": (".probe",),
        "torchvision.transforms.autoaugment": (".probe",),
        "torchvision.transforms.v2._transform": (".probe",),
        "torchvision.transforms.v2._container": (".probe",),
    }
)
