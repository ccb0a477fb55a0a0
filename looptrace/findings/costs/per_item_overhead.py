"""Samples are so cheap that handling them one by one costs more than loading them."""

from looptrace import words
from looptrace.findings.finding import Case, Finding
from looptrace.profile.waits import FEWEST_BATCHES, HARDLY_WAITS, PINNING

ORDER = 4

_TRIVIAL_SAMPLE_S = 30e-6  # little more than indexing a tensor takes
_MUCH = 2 * HARDLY_WAITS


def find(case: Case) -> Finding | None:
    loader, waits, fetching = case.loader, case.loader.role_waits, case.loader.loading.seconds
    if not (fetching and loader.samples) or loader.batches < FEWEST_BATCHES * loader.epoch_count:
        return None
    loading, overhead = fetching * (1 - loader.collate_share), waits["overhead"] + waits["transfer"]
    each = f"Loading a sample takes {words.duration(loading / loader.samples)}"
    # Stacking takes about as long as indexing. A collate_fn that takes far longer is doing work of its own.
    is_one_by_one = loader.samples_per_fetch > 4 and not loader.is_stream and loader.collate_share < 0.9
    if is_one_by_one and loading / loader.samples < _TRIVIAL_SAMPLE_S and loader.wait_share("loading") >= _MUCH:
        return Finding(
            "per-item-overhead",
            "The samples are so small that the time goes in asking for them one by one, and stacking them again.",
            "Index the data with a whole batch of indices at once: slice it in the loop, or pass batch_size=None and "
            "sampler=BatchSampler(...), or define __getitems__.",
            {"loading_seconds": loading, "overhead_seconds": fetching},
            waits["loading"],
        )
    if loader.wait_share("overhead", "transfer") < _MUCH or overhead < fetching or loader.memory.per_batch > 1e6:
        return None
    if 2 * loader.recurring_waits.get(PINNING, 0) > overhead and not loader.memory.per_batch:
        return None  # Pinning goes by bytes, and nothing shows that these batches are small.
    workers = loader.model.setting("workers")
    no_workers = f" Data this cheap may load faster with {loader.model.spelled_workers}=0."
    return Finding(
        "per-item-overhead",
        f"{each}, and handling it another {words.duration(overhead / loader.samples)}.",
        f"{loader.phrases['larger batches']}, and put fewer separate objects in a batch."
        + words.when(loader.model.deals_batches and workers and not workers.least, no_workers),
        {"loading_seconds": loading, "overhead_seconds": overhead},
        overhead,
    )
