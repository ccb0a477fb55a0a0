"""Runs one loader's check while the job waits, and notes the sealed result."""

import json
import sys
from time import monotonic_ns

from looptrace.probes.data_check.children import Pass, run_in_children
from looptrace.probes.loop import Loader
from looptrace.record.recorder import Recorder
from looptrace.record.sealing import read_key, seal

# A job may build a loader for each of hundreds of clients or folds. Later checks get less time, and then none.
_SHARES_OF_THE_TIME = (1.0, 1.0, 0.25, 0.25, *[0.05] * 28)


def check(recorder: Recorder, loader: Loader, passes: dict[str, Pass]) -> dict[str, bytes]:
    keep(recorder, loader, results := carry_out(recorder, passes))
    return results


def carry_out(recorder: Recorder, passes: dict[str, Pass], share: float | None = None) -> dict[str, bytes]:
    """Returns each pass's records, as lines of JSON. `share` is of the time that a check may take."""
    shares = recorder.shared.setdefault("data_check_shares", iter(_SHARES_OF_THE_TIME))
    if sys.platform != "linux":
        return refusal("the check needs Linux")
    if (share := share or next(shares, None)) is None:
        return refusal(f"only the first {len(_SHARES_OF_THE_TIME)} loaders of a process are checked")
    seconds, start = recorder.control.options["check_data"]["seconds"], monotonic_ns()
    try:
        return run_in_children(passes, share * seconds, patience=4 * seconds)
    except OSError as error:
        return refusal(f"no process could be started for the check ({error.strerror})")
    finally:
        recorder.note("checking", start=start, end=monotonic_ns())
        for loop in list(recorder.shared.get("loops", ())):
            loop.restart_step()


def refusal(reason: str) -> dict[str, bytes]:
    return {"refused": json.dumps({"fault": reason}).encode() + b"\n"}


def keep(recorder: Recorder, loader: Loader, results: dict[str, bytes]) -> None:
    content = b"".join(json.dumps({"pass": name}).encode() + b"\n" + lines for name, lines in results.items())
    key = read_key(recorder.control.options["check_data"]["key_file"])
    recorder.note("data-check", loader=loader.key, sealed=seal(key, content))
