"""A few slow batches hold up the rest."""

from looptrace import words
from looptrace.findings.cause import Cause
from looptrace.findings.finding import Finding
from looptrace.simulate.changes import Change


class Stragglers(Cause):
    order = 50

    def lever(self) -> Change | None:
        return Change(reliefs=("variance",)) if self.loader.slow_fetches else None

    def describe(self) -> Finding:
        loader, slow, has_several = self.loader, self.loader.slow_fetches, self.model.worker_count > 1
        assert slow
        least, most = words.duration(slow.least), words.duration(slow.most)
        message = f"{words.percent(slow.share)} of the {loader.phrases['fetches']} took {least}"
        message += f"{words.when(most != least, f' to {most}')}, where most take {words.duration(slow.usual)} to load."
        if slow.indices:
            examples = words.listing([f"index {index}" for index in dict.fromkeys(slow.indices)])
            message += f" The slowest samples were {examples}, at up to {words.duration(slow.slowest_sample)}."
        reason = "finished batches wait behind a slow one" if has_several else "a slow batch empties the queue"
        if self.case.trusted and self.case.trusted.held_by_peers(loader) > loader.waited / 2:
            message += " They fall on different ranks at different times, and every rank waits for each."
            reason = "each rank's slow samples hold up all the ranks"
        depth, order = self.model.setting("depth"), self.model.setting("order")
        remedies = [f"raise {self.model.spelling(depth.name)}, which costs memory"] if depth else []
        if order and loader.settings[order.name] and has_several:
            remedies.append(f"set {self.model.spelling(order.name)}=False, which changes the order of batches")
        return Finding(
            "stragglers",
            message,
            ", or ".join(["Make the slow samples cheaper", *remedies]) + ".",
            {"slow_fetches": slow.count, "usual_seconds": slow.usual, "slowest_indices": slow.indices},
            window=slow.window,
            reason=reason,
            advice_is="general",
        )
