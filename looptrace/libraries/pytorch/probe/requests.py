"""Where a library builds the DataLoader: how many workers the user asked it for, and how many it passed on."""

import sys
from types import FrameType
from typing import NamedTuple

from looptrace.probes.callers import is_own_file, is_users_file
from looptrace.probes.introspection import attributes, class_names

_WORKER_ARGUMENTS = ("num_workers", "workers", "dataloader_num_workers", "n_workers")
_DEVICES_WITHOUT_WORKERS = ("cpu", "mps")  # in Ultralytics' trainer and validator


class Request(NamedTuple):
    package: str
    function: str
    """The one that the user's code called."""
    argument: str
    asked: int | None
    given: int
    on: str | None = None
    """The type of device, if the library allows no workers on it whatever is asked."""


def users_request(given: object) -> Request | None:
    """None if the user's code builds the DataLoader, or calls a function that has no argument for workers."""
    frames: list[FrameType] = []  # the libraries' own, from the one that the user called inwards
    frame: FrameType | None = sys._getframe(1)
    while frame and not is_users_file(frame.f_code.co_filename):
        if not is_own_file(frame.f_code.co_filename) and _package(frame) not in ("torch", "contextlib"):
            frames.insert(0, frame)
        frame = frame.f_back
    if not frames or type(given) is not int:
        return None
    called, code = frames[0], frames[0].f_code
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if argument := next((name for name in _WORKER_ARGUMENTS if name in parameters), None):
        function = type(called.f_locals.get("self")).__name__ if code.co_name == "__init__" else code.co_name
        return Request(_package(called), function, argument, _whole(called.f_locals.get(argument)), given)
    return _of_ultralytics([frame for frame in frames if _package(frame) == "ultralytics"], given)


def _of_ultralytics(frames: list[FrameType], given: int) -> Request | None:
    """A model's train() and val() take any setting by keyword. A trainer that the user made has them in its `args`."""
    if not (building := next((frame for frame in frames if frame.f_code.co_name == "get_dataloader"), None)):
        return None
    owner = building.f_locals.get("self")
    device = attributes(owner).get("device")
    kind = getattr(device, "type", None) if type(device) is sys.modules["torch"].device else None
    on = kind if not given and kind in _DEVICES_WITHOUT_WORKERS else None
    for frame in (frame for frame in frames if frame.f_code.co_name in ("train", "val")):
        if type(options := frame.f_locals.get("kwargs")) is dict:
            return Request("ultralytics", frame.f_code.co_name, "workers", _whole(options.get("workers")), given, on)
    if ("ultralytics", "BaseTrainer") in class_names(owner):
        return Request("ultralytics", "train", "trainer.args.workers", None, given, on)
    return Request("ultralytics", "val", "workers", None, given, on)


def _whole(value: object) -> int | None:
    return value if type(value) is int else None


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
