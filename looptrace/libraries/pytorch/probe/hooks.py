"""The probe for PyTorch's DataLoader. Importing each of these modules adds its hooks to the probe."""

from looptrace.libraries.pytorch.probe import fetching, handoff, iteration, thread_workers, waiting, worker
from looptrace.libraries.pytorch.probe.state import MODULE, probe
from looptrace.probes.inside.threads import watch_threads

__all__ = ["fetching", "handoff", "iteration", "probe", "thread_workers", "waiting", "worker"]

probe.on_import(MODULE)(watch_threads)
