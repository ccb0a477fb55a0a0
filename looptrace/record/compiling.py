"""Code of ours that `torch.compile` may trace must do nothing there, or it would break the program's graphs."""

import sys
from collections.abc import Callable


def compile_check() -> Callable[[], bool]:
    """Returns torch's own test, which its compiler takes as the constant True."""
    check = getattr(sys.modules.get("torch.compiler"), "is_dynamo_compiling", None)
    return check or getattr(sys.modules.get("torch._utils"), "is_compiling", bool)  # before torch 2.3
