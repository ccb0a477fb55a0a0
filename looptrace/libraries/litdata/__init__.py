"""litdata, whose reading, decoding and transforms are timed inside samples."""

from looptrace.plugins import Library

LIBRARY = Library(probes={"litdata.streaming.dataset": (".probe",)})
