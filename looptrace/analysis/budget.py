"""What a reader must know about a run that came near its budget."""

from looptrace.analysis import words
from looptrace.model import Capture, Loader


def budget_notes(capture: Capture, loaders: list[Loader]) -> list[str]:
    budget = capture.budget
    if (first := budget.spent_at if budget.thinned_at is None else budget.thinned_at) is None:
        return []
    thinned = "samples were timed one by one in only some batches"
    if any(loader.kind == "dali" for loader in loaders):
        thinned += ", and back-to-back work items on DALI's threads were merged"
    note = f"The capture neared its budget of {words.size(budget.size)} after {words.duration(first / 1e9)}."
    note += f" From then on, {thinned}."
    if capture.job.get("write_failure"):  # its own note says where the records stop
        return [f"{note} Totals may not cover the whole job."]
    if budget.spent_at is None:
        return [f"{note} Every batch was recorded, so totals are exact. --budget raises the limit."]
    note += (
        f" After {words.duration(budget.spent_at / 1e9)} it was spent, and only totals were kept. Samples, batches, "
        "the rate and the wait are for the whole job; the diagnosis and the timeline stop there. "
        "--budget raises the limit."
    )
    shown = {loader.key for loader in loaders}
    return [note] + [
        f"{totals.name} began after the budget was spent, so it has only totals: {totals.samples:,} samples in "
        f"{totals.batches:,} batches, for which the loop waited {words.duration(totals.waiting / 1e9)}."
        for key, totals in budget.totals.items()
        if key not in shown
    ]
