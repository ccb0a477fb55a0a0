"""The dataset's cache dies with the workers at the end of each epoch."""

from looptrace import words
from looptrace.findings.finding import Case, Finding


def find(case: Case) -> Finding | None:
    loader = case.loader
    if (cache := loader.cache) is None or not cache.refills:
        return None
    setting = loader.model.persistence
    advice = f"{loader.phrases['rebuilt']} "
    if setting:
        advice = f"{loader.model.spelling(setting.name)}=True keeps the cache. {setting.risk} "
    if loader.is_reshuffled and loader.model.worker_count > 1:
        advice += f"With shuffling, each of the {loader.model.worker_count} workers slowly fills its own copy, so the "
        advice += "real fix is one cache that they share: a memory-mapped file, or data loaded before workers start."
    else:
        advice += "If you ever shuffle, each worker fills its own copy, and one shared cache is the better fix."
    second = loader.epochs[:2][-1]
    return Finding(
        "cache-lost",
        f"The cache in {cache.name} gained {words.count(round(cache.entries), 'entry', 'entries')} in each worker and "
        f"died with it. Workers are new processes in every epoch, so each epoch fills it again.",
        advice,
        {"cache": cache.name, "entries_per_worker": cache.entries, "fills": loader.epoch_count, "limit": cache.limit},
        window=(second.start, second.end),
        remark="Epochs do not get faster because the dataset's cache dies with the workers.",
    )
