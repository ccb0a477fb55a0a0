"""Workers queue for a lock, a disk or a server that serves only so many at a time."""

from collections import Counter

from looptrace import words
from looptrace.findings.cause import Cause
from looptrace.findings.finding import Finding
from looptrace.format import kernel
from looptrace.simulate.changes import Change

_WORTH_NAMING = (kernel.LOCK, kernel.FILE_LOCK, kernel.DISK, kernel.NETWORK_FILE_SYSTEM, kernel.FUSE_FILE_SYSTEM)


class SharedResource(Cause):
    order, role = 20, "loading"

    def lever(self) -> Change | None:
        return Change(reliefs=("capacity",)) if self.loader.shared_resource else None

    def is_evident(self) -> bool:
        return bool(self.loader.shared_resource) and not self.loader.cores_gap

    def describe(self) -> Finding:
        resource = self.loader.shared_resource
        assert resource
        at_once = "one" if resource.capacity < 1.5 else f"about {round(resource.capacity)}"
        return Finding(
            "shared-resource",
            f"A sample is blocked for {words.duration(resource.crowded)}, where it would need about "
            f"{words.duration(resource.alone)} alone: {resource.sign}.{self._blocked_on()}",
            "Find the lock, disk or server that samples share. Hold it for less time, give each worker its own, "
            "or read fewer, larger pieces.",
            {
                "capacity": resource.capacity,
                "blocked_seconds_alone": resource.alone,
                "blocked_seconds": resource.crowded,
            },
            reason=f"the workers queue for something that serves {at_once} at a time",
            slow_part="sample",
        )

    def _blocked_on(self) -> str:
        """What the kernel said that workers were waiting in, where that is plain."""
        seen = Counter[str | None]()
        for function, count in self.loader.kernel_waits.items():
            seen[kernel.meaning_of(function)] += count
        commonest = max(_WORTH_NAMING, key=seen.__getitem__)
        is_plain = seen[commonest] >= max(3, seen.total() / 2)
        return words.when(is_plain, f" Workers were most often seen waiting for {commonest}.")
