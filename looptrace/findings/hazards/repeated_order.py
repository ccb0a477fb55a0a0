"""A sampler that shuffles gave the same order in every epoch."""

from looptrace.findings.finding import Case, Finding

ORDER = 5

_FEWEST_COMPARED = 16


def find(case: Case) -> Finding | None:
    loader, order = case.loader, case.loader.order
    if (
        loader.is_evaluation
        or order.epochs < 2
        or order.distinct_orders > 1
        or order.distinct_samples < _FEWEST_COMPARED
    ):
        return None
    return Finding(
        "repeated-order",
        f"{loader.sampler} shuffles, yet all {order.epochs} epochs had the same samples in the same order.",
        loader.phrases["reshuffle"],
        {"epochs": order.epochs, "compared": order.compared},
    )
