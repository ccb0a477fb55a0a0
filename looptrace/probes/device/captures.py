"""Whether a CUDA graph is being captured.

Querying an event or a stream then, from any thread, would invalidate the capture, and an event that was recorded on the
capturing stream would become part of the graph.
"""

import threading
from typing import Any

lock = threading.RLock()
"""Hold it from asking until the last CUDA call, so that no other thread begins a capture in between."""

graphs: set[int] = set()
"""The ids of the graphs that torch is capturing. PyTorch's probe keeps it up to date."""


def is_under_way(torch: Any) -> bool:
    """C++ and other libraries begin captures of which we are not told, but the current stream shows those.

    CUDA allows that question during a capture, and torch starts no context to ask it.
    """
    return bool(graphs or torch._C._cuda_isCurrentStreamCapturing())
