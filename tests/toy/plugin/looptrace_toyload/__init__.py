"""looptrace's plug-in for toyload. docs/extending.md walks through it."""

from looptrace.plugins import DEPTHS, WIDTHS, Library, Setting

LIBRARY = Library(
    probes={"toyload": (".probe",)},
    kind="toyload",
    title="toyload Loader",
    settings=(Setting("workers", "workers", WIDTHS), Setting("queue_depth", "depth", DEPTHS)),
    loader_files=r"/toyload/",
    entry_functions=("load",),
)
