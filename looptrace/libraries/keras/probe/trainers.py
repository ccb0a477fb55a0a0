"""What Keras wants a batch for, by the calls that led here."""

import re
import sys
from collections.abc import Iterator
from types import FrameType

_TRAINER = re.compile(r"keras/src/(backend/\w+/trainer|trainers/trainer|engine/training)\.py$")
_PURPOSES = {"fit": "train", "evaluate": "validation", "predict": "predict"}


def _trainers_calls() -> Iterator[str]:
    """Innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if _TRAINER.search(frame.f_code.co_filename):
            yield frame.f_code.co_name
        frame = frame.f_back


def purpose() -> str | None:
    """None outside `fit`, `evaluate` and `predict`."""
    return next((_PURPOSES[name] for name in _trainers_calls() if name in _PURPOSES), None)


def is_building() -> bool:
    """Keras may take one batch before its loop, to learn the shapes for the model's weights."""
    return next(_trainers_calls(), "").endswith("symbolic_build")
