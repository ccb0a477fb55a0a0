"""Tensors that are views are sent to the loop with the whole of their storage."""

from looptrace import words
from looptrace.findings.finding import Effect
from looptrace.profile.graph import Cut
from looptrace.profile.loader import LoaderProfile
from looptrace.simulate.changes import Change

CLONE_VIEWS = "Call .clone() on each slice before the dataset or collate_fn returns it."

_LEAST_HIDDEN = 1e6


def unseen_storage(loader: LoaderProfile) -> str | None:
    """A sentence, if that is most of what is sent."""
    _, shown, hidden = loader.tensors
    if hidden < max(_LEAST_HIDDEN, shown):
        return None
    return (
        f"The tensors in a batch show only {words.size(shown)} of the {words.size(shown + hidden)} that is sent: they "
        "are views, and a view takes all of the tensor that it was cut from along with it."
    )


def effect_of_cloning(loader: LoaderProfile) -> Effect:
    """Only the worker's copying, and the loop's wait for it, are known to shrink.

    Loading often gets much cheaper too, since memory that is freed at once is used again without page faults.
    """
    _, shown, hidden = loader.tensors
    share = hidden / (shown + hidden)
    change = Change(cuts=(Cut("serialize", share, share), Cut("receive", 0.0, share)))
    return Effect(change, "from less copying alone", is_the_least=True)
