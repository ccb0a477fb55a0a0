"""Getting a loaded batch from its worker to the loop takes the time."""

from looptrace import words
from looptrace.findings.cause import CLEAR_GAIN, Cause
from looptrace.findings.finding import Finding
from looptrace.findings.views import CLONE_VIEWS, effect_of_cloning, unseen_storage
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
        parts += words.when(self.model.sending_state, ", with its worker's state")
        views = unseen_storage(loader)
        return Finding(
            "transfer",
            f"The loop waits {words.duration(per_batch)} for each batch once it is loaded, mostly in {part}."
            + words.when(size, f" A batch is {words.size(size)}{parts}.")
            + words.when(views, f" {views}"),
            self._remedy(part, size, tensors),
            {
                "seconds_per_batch": per_batch,
                "bytes_per_batch": size,
                "tensors_per_batch": tensors,
                "largest_part": part,
            },
            reason="passing batches to the loop takes longer than loading them",
            slow_part=None if views else "transfer",
            effect=effect_of_cloning(loader) if views else None,
        )

    def _remedy(self, part: str, size: float, tensors: float) -> str:
        phrases = self.loader.phrases
        sent = self.loader.tensors
        can_be_narrower = sent.shown > 1.5 * sent.elements
        if unseen_storage(self.loader):
            return CLONE_VIEWS
        if own := phrases.get("send less"):
            return own
        if self.loader.watching and part != PINNING:
            return "Send less: fewer and smaller tensors in each batch. `looptrace run` shows what a batch holds."
        if part == PINNING and "pin less" in phrases and (can_be_narrower or not sent.elements):
            return phrases["pin less"]
        if tensors > 8:
            return f"Stack the samples into a few tensors in {phrases['collate']}: each crosses processes alone."
        if tensors < 1 and size > 1e5:
            return "Return tensors, which go through shared memory. Other objects go through a pipe."
        if size > 1e6 and can_be_narrower:
            return "Send fewer bytes: return the smallest type that holds the data, and convert it in the loop."
        if size > 1e6:
            return "Send fewer bytes: crop, resize or drop what the step does not use before the worker returns it."
        return f"{phrases['larger batches']}: each batch pays this cost, however little it holds."
