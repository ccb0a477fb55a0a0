"""WebDataset, whose pipelines' stages are timed inside samples."""

from looptrace.plugins import Library

LIBRARY = Library(probes={"webdataset.pipeline": (".probe", ".data_check")})
