"""Workers send far more than their tensors show, though something else is the loader's limit or its failure."""

from looptrace.findings.choice import choose
from looptrace.findings.finding import Case, Finding
from looptrace.findings.views import CLONE_VIEWS, effect_of_cloning, unseen_storage

_WORTH_TELLING = 10e6  # bytes a batch


def find(case: Case) -> Finding | None:
    loader, (_, shown, hidden) = case.loader, case.loader.tensors
    if hidden < _WORTH_TELLING or not (message := unseen_storage(loader)):
        return None
    has_failed = loader.hang or any(process.ran_out_of for process in (loader.main, *loader.workers))
    if not has_failed and choose(case).id == "transfer":
        return None
    effect, evidence = effect_of_cloning(loader), {"bytes_shown": shown, "bytes_sent": shown + hidden}
    gain = case.trusted and case.trusted.gain(loader, {loader.name: effect.change})
    cost = max(0.0, loader.seconds * (1 - 1 / gain)) if gain and not loader.unseen_device else None
    return Finding("oversized-views", message, CLONE_VIEWS, evidence, cost, effect=effect)
