"""Tensors that are views are sent to the loop with the whole of their storage."""

from looptrace import words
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


def without_unseen_storage(loader: LoaderProfile) -> Change:
    """Only the worker's copying is taken to shrink. What the loop pays for each tensor stays."""
    _, shown, hidden = loader.tensors
    share = hidden / (shown + hidden)
    return Change(cuts=(Cut("serialize", share, share),))
