"""A container that loading fills keeps growing, and memory or open files grow with it."""

from looptrace import words
from looptrace.findings.finding import Case, Finding
from looptrace.profile.evidence import Growth
from looptrace.profile.loader import LoaderProfile

ORDER = 6

_MANY_DESCRIPTORS, _ONE_EACH = 200, 0.9
_LEAST_BYTES = 50e6  # in one process so far; the allocator's own growth may explain less
_MUCH_BY_THE_END, _MUCH_ALREADY = 0.5, 0.1  # of the memory that was free


def find(case: Case) -> Finding | None:
    loader = case.loader
    if (growth := loader.growth) is None or not loader.batches:
        return None
    copies, batches = max(1, loader.model.worker_count), _batches_in_an_epoch(loader)
    ahead = max(1.0, batches / copies / growth.fetches) if batches else 1.0
    copies *= loader.cores.ranks_on_host
    so_far = growth.bytes_per_entry * growth.entries * copies
    memory, room = so_far * ahead, loader.memory.available + so_far
    descriptors, limit = _descriptors(growth, ahead), loader.machine.get("descriptor_limit")
    is_large = so_far >= _LEAST_BYTES * copies
    fills_memory = is_large and memory >= room * (_MUCH_BY_THE_END if batches else _MUCH_ALREADY)
    if not (fills_memory or descriptors > min(_MANY_DESCRIPTORS + _others_open(growth), limit or 2**31)):
        return None
    costs = [f"{words.size(memory)} of memory{words.when(copies > 1, f' in {copies} processes')}"] * is_large
    if fills_memory:
        costs[0] += f", where {words.size(room)} was free"
    if descriptors:
        against = f", against a limit of {limit:,}" if limit and descriptors > limit / 4 else ""
        costs.append(f"{descriptors:,} open files{words.when(copies > 1, ' in each process')}{against}")
    when = "At that rate, the end of the epoch means about" if ahead > 1.1 else "That came to about"
    return Finding(
        "unbounded-cache",
        f"{growth.name} kept growing as samples were loaded: it gained {growth.entries:,} entries while "
        f"{'one worker' if loader.model.worker_count else 'the loop'} loaded {growth.fetches:,} batches. "
        f"{when} {', and '.join(costs)}.",
        f"Limit {growth.name} to its newest entries, for example with functools.lru_cache(maxsize=32) on the function "
        f"that makes them{words.when(descriptors, ', and close those that it drops')}.",
        {
            "container": growth.name,
            "entries": growth.entries,
            "bytes_at_the_end": memory if is_large else None,
            "descriptors_at_the_end": descriptors or None,
        },
        place=growth.place,
    )


def _batches_in_an_epoch(loader: LoaderProfile) -> float | None:
    """If the first did not end, a shuffled one's largest index is close to the dataset's length."""
    if loader.epochs and loader.epochs[0].exhausted:
        return loader.epochs[0].batches
    ranks = loader.world_size if "Distributed" in (loader.sampler or "") else 1
    return loader.largest_index / ranks / (loader.samples / loader.batches) if loader.shuffles else None


def _descriptors(growth: Growth, ahead: float) -> int:
    """How many one process would have open. Zero unless each entry holds one."""
    more = growth.descriptors_per_entry * growth.entries * (ahead - 1)
    return round(growth.descriptors + more) if growth.descriptors_per_entry >= _ONE_EACH else 0


def _others_open(growth: Growth) -> float:
    return max(0.0, growth.descriptors - growth.descriptors_per_entry * growth.entries)
