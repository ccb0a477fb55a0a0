"""Everything measured about one loader, each part worked out once, for the rules and the replay to draw on."""

from functools import cached_property

from looptrace.analysis.caches import Cache, find_cache
from looptrace.analysis.cores import Cores, measure_cores
from looptrace.analysis.evidence import Evidence
from looptrace.analysis.intervals import total
from looptrace.analysis.lives import Life, pool_lives, worker_lives, working
from looptrace.analysis.queueing import SharedResource, find_shared_resource
from looptrace.analysis.waits import WaitAccount, account_for_waits
from looptrace.model import Capture
from looptrace.model.inside import time_inside


class Measurements(Evidence):
    @cached_property
    def account(self) -> WaitAccount:
        return account_for_waits(self)

    @cached_property
    def wait_seconds(self) -> dict[str, float]:
        return self.account.during()

    @cached_property
    def worker_lives(self) -> list[Life]:
        return worker_lives(self)

    @cached_property
    def pool_lives(self) -> list[Life]:
        return pool_lives(self)

    @cached_property
    def worker_states(self) -> dict[str, float]:
        """Seconds of all workers together, over the working time."""
        return total(life.during(self.working_time) for life in self.worker_lives)

    @cached_property
    def workers_busy(self) -> float | None:
        """The share of the working time for which the workers asked for were loading."""
        if not (self.worker_lives and self.worker_count and self.working_time.seconds):
            return None
        return working(self.worker_states) / (self.worker_count * self.working_time.seconds)

    @cached_property
    def transform_shares(self) -> dict[str, float]:
        """Of a sample's time, costliest first. What is in no transform is under "loading"."""
        return dict(time_inside(self.capture, self.loader, "transform").select("name", "share").iter_rows())

    @cached_property
    def cores(self) -> Cores:
        return measure_cores(self)

    @cached_property
    def resource(self) -> SharedResource | None:
        return find_shared_resource(self)

    @cached_property
    def cache(self) -> Cache | None:
        return find_cache(self)


def measure(capture: Capture) -> list[Measurements]:
    """The loaders that were used. One that was only built has nothing to show."""
    used = set(capture.epochs["loader"]) | set(capture.spans.filter(capture.spans["kind"] == "fetch")["loader"])
    return [Measurements(capture, loader) for loader in capture.loaders if loader.id in used]
