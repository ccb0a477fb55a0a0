"""PyTorch's DataLoader."""

from looptrace.libraries.pytorch.probe import fetching, handoff, iteration, thread_workers, waiting, worker
from looptrace.libraries.pytorch.probe.state import probe

__all__ = ["fetching", "handoff", "iteration", "probe", "thread_workers", "waiting", "worker"]
