"""The loader slowed down when its reads began to miss the page cache."""

from looptrace import words
from looptrace.findings.finding import Finding
from looptrace.profile.evidence import DiskOnset
from looptrace.profile.loader import LoaderProfile

_MARKEDLY_SLOWER = 1.2
_MATTERS = 0.05  # of the loader's time
_EXPLAINS = 1 / 3  # of the extra time. The rest may be the kernel's work on each read.
_AMPLE = 2


def slowed_by_the_disk(loader: LoaderProfile) -> Finding | None:
    if not (onset := loader.disk_onset) or not (onset.before.rate and onset.after.rate):
        return None
    before, after = onset.before, onset.after
    slower = after.seconds - after.samples / before.rate
    lost = min(slower, after.waited - before.waited * after.samples / before.samples)
    blocked = [each.blocked / each.samples for each in (before, after)]
    # Reads that are served ahead of need cost nothing, and the step may have slowed for reasons of its own.
    explained = (blocked[1] - blocked[0]) * after.samples / max(1, loader.model.worker_count)
    if (
        before.rate < _MARKEDLY_SLOWER * after.rate
        or lost < _MATTERS * loader.seconds
        or explained < _EXPLAINS * slower
    ):
        return None
    needed, given = after.from_disk / after.samples * before.rate, after.from_disk / after.seconds
    size, fits, about_memory, advice = _whether_it_fits(loader, onset)
    return Finding(
        "slow-phase",
        f"Loading slowed {words.duration((onset.window[0] + loader.shift) / 1e9)} into the job, when reads began to "
        f"reach the disk: from {words.number(before.rate)} to {words.number(after.rate)} samples/s. To keep its pace "
        f"the job needs {words.size(needed)}/s from storage, and it got {words.size(given)}/s.{about_memory}",
        advice,
        {
            "cause": "disk",
            "wait_fraction": after.waited / after.seconds,
            "wait_fraction_elsewhere": before.waited / before.seconds,
            "needed_bytes_per_second": needed,
            "disk_bytes_per_second": given,
            "epoch_bytes": size,
            "fits_in_page_cache": fits,
        },
        lost,
        onset.window,
    )


def _whether_it_fits(loader: LoaderProfile, onset: DiskOnset) -> tuple[float, bool | None, str, str]:
    """The bytes that an epoch reads, whether they fit if that is known, a sentence on that, and the advice."""
    after, room = onset.after, loader.memory.available
    longest = max(loader.epochs, key=lambda epoch: epoch.samples)
    size = max(after.from_disk, after.asked_for) / after.samples * longest.samples
    advice = "Put the data on a faster disk, or store it in a smaller form, so that less is read for each sample."
    if room > loader.machine.get("memory", 0):  # It was never read.
        return size, None, "", advice
    limit = loader.machine.get("memory_limit")
    space = f"{words.size(room)} of memory was left for the page cache"
    space += words.when(limit, f" under the job's limit of {words.size(limit or 0)}")
    reads = f"An epoch reads {'about' if longest.exhausted else 'at least'} {words.size(size)}"
    if size > room:
        more = f"Give the job at least {words.size(size - room)} more memory, so that the data stays cached."
        return size, False, f" {reads}, which does not fit: {space}.", f"{more} Or else: {advice}"
    # Of a file that is mapped, only the pages that were missing are counted, so the data may be far larger.
    is_all_counted = longest.exhausted and after.asked_for > after.from_disk / 2
    if is_all_counted and _AMPLE * size * loader.world_size < room:
        why = "These files had not been read before, or something else pushed them out."
        advice = "Read the files once before training, for example with cat FILES > /dev/null, or use a faster disk."
        return size, True, f" {reads}, which fits: {space}. {why}", advice
    return size, None, "", advice
