"""A small deterministic discrete-event engine. It knows nothing of loaders.

An activity is a generator. It yields a number of seconds to sleep, a Signal to wait for, or a
(Pool, seconds) pair to use that much of a shared pool.
"""

import heapq
import itertools
from collections import deque
from collections.abc import Generator
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Activity = Generator["float | Signal | tuple[Pool, float]", None, Any]


class Signal:
    __slots__ = ("is_set", "waiters")

    def __init__(self) -> None:
        self.is_set = False
        self.waiters: list[Activity] = []


class Pool:
    """Cores, or a disk: its users each get at most one unit, and share `capacity` evenly with constant `rivals`."""

    __slots__ = ("capacity", "rivals", "served", "slowdown", "users")

    def __init__(self, capacity: float, rivals: float) -> None:
        self.capacity, self.rivals = capacity, rivals
        self.served = 0.0  # what a user that had been there from the start would have got by now
        self.slowdown = 1.0
        self.users: list[tuple[float, int, Activity]] = []

    def crowding_with_one_more(self) -> float:
        return max(1.0, (len(self.users) + 1 + self.rivals) / self.capacity)


class Engine:
    def __init__(self) -> None:
        self.now = 0.0
        self._ready: deque[Activity] = deque()
        self._sleepers: list[tuple[float, int, Activity]] = []
        self._pools: list[Pool] = []
        self._order = itertools.count()

    def pool(self, capacity: float, rivals: float = 0.0) -> Pool:
        self._pools.append(Pool(capacity, rivals))
        return self._pools[-1]

    def start(self, activity: Activity) -> Signal:
        """Returns a signal that is set when the activity ends."""
        ended = Signal()

        def to_the_end() -> Activity:
            yield from activity
            self.set(ended)

        self._ready.append(to_the_end())
        return ended

    def set(self, signal: Signal) -> None:
        signal.is_set = True
        self._ready.extend(signal.waiters)
        signal.waiters.clear()

    def run(self, activity: Activity) -> None:
        """Run until this activity ends, whatever the others are doing."""
        ended = self.start(activity)
        while True:
            while self._ready:
                self._resume(self._ready.popleft())
            if ended.is_set:
                return
            self._advance()

    def _resume(self, activity: Activity) -> None:
        for request in activity:
            if isinstance(request, tuple):
                pool, amount = request
                if amount > 0:
                    heapq.heappush(pool.users, (pool.served + amount, next(self._order), activity))
                    return
            elif isinstance(request, Signal):
                if not request.is_set:
                    request.waiters.append(activity)
                    return
            elif request > 0:
                heapq.heappush(self._sleepers, (self.now + request, next(self._order), activity))
                return

    def _advance(self) -> None:
        queue = self._sleepers
        delay = queue[0][0] - self.now if queue else float("inf")
        busy = [pool for pool in self._pools if pool.users]
        for pool in busy:
            crowding = (len(users := pool.users) + pool.rivals) / pool.capacity
            pool.slowdown = crowding if crowding > 1 else 1.0
            if (needed := (users[0][0] - pool.served) * pool.slowdown) < delay:
                delay, queue = needed, users
        if not queue:
            raise RuntimeError("every activity in the simulation is waiting for another")
        if delay > 0:
            self.now += delay
            for pool in busy:
                pool.served += delay / pool.slowdown
        self._ready.append(heapq.heappop(queue)[2])


class Queue(Generic[Item]):
    """First in, first out, for any number of takers."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._items: deque[Item] = deque()
        self._takers: deque[Signal] = deque()

    def put(self, item: Item) -> None:
        self._items.append(item)
        if self._takers:
            self._engine.set(self._takers.popleft())

    def take(self) -> Generator[Signal, None, Item]:
        while not self._items:
            self._takers.append(Signal())
            yield self._takers[-1]
        return self._items.popleft()
