"""The loop keeps every batch that it is given."""

from looptrace import words
from looptrace.findings.finding import Case, Finding

_LEAST_BYTES = 50e6


def find(case: Case) -> Finding | None:
    """The last check of an epoch decides, since a loop may hold a few dozen batches to accumulate gradients."""
    checks = (check for check in case.loader.retained if check["alive"] == check["watched"])
    if (kept := next((check for check in checks if check["bytes"] * check["batches"] >= _LEAST_BYTES), None)) is None:
        return None
    size, batches = kept["bytes"], sum(epoch.batches for epoch in case.loader.epochs if epoch.number == kept["epoch"])
    return Finding(
        "batches-retained",
        f"After {kept['batches']:,} batches, the loop still held every earlier one that was watched. At "
        f"{words.size(size)} each, that is {words.size(size * max(batches, kept['batches']))} by the end of "
        "the epoch.",
        "Keep numbers and not tensors: loss.item(), or .detach().clone() of the small part that you need. "
        "itertools.cycle(loader) also keeps every batch; loop over the loader again instead.",
        {"bytes_per_batch": size, "batches": kept["batches"]},
    )
