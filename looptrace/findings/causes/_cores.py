"""What the causes share that come down to loading having too few cores."""

from looptrace import words
from looptrace.findings.cause import CLEAR_GAIN, Cause
from looptrace.profile.loader import LoaderProfile
from looptrace.simulate.changes import Change


class ShortOfCores(Cause):
    """They all have one lever, which gives loading cores of its own. They differ in why it has too few."""

    role, least_gain = "loading", CLEAR_GAIN
    advice_for_a_phase = "Loading needs more cores there than it has."

    def applies(self) -> bool:
        return True

    def lever(self) -> Change | None:
        return Change(reliefs=("cores",)) if self.applies() else None

    def is_evident(self) -> bool:
        return self.applies() and is_short_of_cores(self.loader)

    def may_lie_behind_workers(self) -> bool:
        """A run with no workers shows nothing of the cores that they would fill."""
        return self.model.worker_count > 0 or self.loader.cores.are_full


def is_short_of_cores(loader: LoaderProfile) -> bool:
    """By the measurements alone."""
    cores = loader.cores
    uses_all = cores.loading + cores.helpers >= 0.75 * cores.allowed
    needs_cores = uses_all or (not loader.cores_gap and loader.loading.blocked_share < 0.5)
    return (uses_all and cores.allowed < cores.given) or (cores.are_full and needs_cores)


def cpu_per_sample(loader: LoaderProfile) -> float:
    return loader.loading.with_helpers / max(loader.samples, 1)


def what_uses_the_cores(loader: LoaderProfile) -> str:
    cores, shares = loader.cores, loader.transform_shares.items()
    where = words.listing([words.share_in(share, name) for name, share in shares if share >= 0.1], 3)
    loading, loop, others = (
        words.number(round(max(amount, 0), 1))
        for amount in (cores.loading + cores.helpers, cores.own - cores.loading - cores.helpers, cores.others)
    )
    message = f"Of {words.count(cores.given, 'core')}, loading uses {loading}, the rest of the job {loop}"
    message += words.when(cores.others > 0.15 * cores.given, f", other ranks or programs {others}")
    if (cores.physical or cores.logical) < cores.given - cores.free:
        message += f". They are hyperthreads of {cores.physical} physical cores, so the idle ones would add little"
    cpu = words.duration(cpu_per_sample(loader))
    return f"{message}. A sample takes {cpu} of CPU time{words.when(where, f': {where}')}."
