"""Loading changes samples that the dataset keeps, so each epoch starts from what the last one left."""

from looptrace.findings.finding import Case, Finding

ORDER = 1

_HOLDS_THE_SAMPLES = 0.25  # of an epoch's


def find(case: Case) -> Finding | None:
    loader = case.loader
    if (mutation := loader.mutation) is None:
        return None
    # Healthy loading also overwrites the places of a pool that is far smaller than an epoch, or of a shuffle buffer.
    epoch = max((each.samples for each in loader.epochs), default=0)
    if mutation.how == "overwritten" and (loader.is_stream or mutation.length < _HOLDS_THE_SAMPLES * epoch):
        return None
    return Finding(
        "dataset-mutated",
        f"Loading changes the samples that are kept in {mutation.name}. One that had already changed in an earlier "
        "epoch changed again as it was loaded, so each epoch trains on what the last one left of it.",
        f"Copy each sample as you take it from {mutation.name}, and change only the copy: .copy() for an array, "
        ".clone() for a tensor, or copy.deepcopy() for a dict or a list. Do not store the result back.",
        {"attribute": mutation.name, "length": mutation.length},
        place=mutation.place,
        changes_data=True,
    )
