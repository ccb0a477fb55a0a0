"""Ray Data's probes. They patch only what is pickled by name, so that what Ray sends to its workers is unchanged."""

import zlib

from looptrace.record.recorder import Attachments, Recorder


def mark_of(*parts: object) -> int:
    """A number that is the same in every process, for text that may quote the program's values."""
    return zlib.crc32(ascii(parts).encode()) >> 1


def attached(recorder: Recorder) -> Attachments:
    """Apart from `recorder.attached`, where other probes keep their own state for threads, as an executor is one."""
    found: Attachments = recorder.shared.get("ray") or recorder.shared.setdefault("ray", Attachments())
    return found
