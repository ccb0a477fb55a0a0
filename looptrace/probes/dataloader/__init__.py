"""PyTorch's DataLoader."""

from looptrace.probes.dataloader import fetching, handoff, iteration, thread_workers, waiting, worker
from looptrace.probes.dataloader.state import probe

__all__ = ["fetching", "handoff", "iteration", "probe", "thread_workers", "waiting", "worker"]
