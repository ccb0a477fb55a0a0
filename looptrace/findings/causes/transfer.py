"""Getting a loaded batch from its worker to the loop takes the time."""

from looptrace import words
from looptrace.findings.cause import CLEAR_GAIN, Cause
from looptrace.findings.finding import Finding
from looptrace.profile.waits import PINNING, ROLES
from looptrace.simulate.changes import Change


class Transfer(Cause):
    order, role, least_gain, needs_cores = 60, "transfer", CLEAR_GAIN, True

    def lever(self) -> Change | None:
        return Change(reliefs=("transfer",))

    def may_lie_behind_workers(self) -> bool:
        """A run with no workers shows nothing of their hand-offs."""
        return self.model.worker_count > 0

    def describe(self) -> Finding:
        loader, size, tensors = self.loader, self.loader.memory.per_batch, self.loader.tensors_per_batch
        part = max(ROLES["transfer"], key=lambda part: loader.recurring_waits.get(part, 0.0))
        per_batch = loader.role_waits["transfer"] / max(1, loader.recurring_batches)
        parts = words.when(tensors >= 1, f" in {words.count(tensors, 'tensor')}")
        return Finding(
            "transfer",
            f"Getting a loaded batch to the loop costs it {words.duration(per_batch)}, most of that in {part}."
            + words.when(size, f" A batch is {words.size(size)}{parts}."),
            self._remedy(part, size, tensors),
            {
                "seconds_per_batch": per_batch,
                "bytes_per_batch": size,
                "tensors_per_batch": tensors,
                "largest_part": part,
            },
            reason="passing batches to the loop takes longer than loading them",
            slow_part="transfer",
        )

    def _remedy(self, part: str, size: float, tensors: float) -> str:
        phrases = self.loader.phrases
        if own := phrases.get("send less") or (part == PINNING and phrases.get("pin less")):
            return own
        if tensors > 8:
            return f"Stack the samples into a few tensors in {phrases['collate']}: each crosses processes alone."
        if tensors < 1 and size > 1e5:
            return "Return tensors, which go through shared memory. Other objects go through a pipe."
        if size > 1e6:
            return "Send fewer bytes: return the smallest type that holds the data, and convert it in the loop."
        return f"{phrases['larger batches']}: each batch pays this cost, however little it holds."
