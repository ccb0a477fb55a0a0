"""Looks at a job's threads again and again, within a budget of CPU time. It only reads, and writes nothing down."""

import random
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from looptrace.attach.library import views
from looptrace.attach.looks import Stack
from looptrace.attach.member import Member, Shared
from looptrace.attach.pace import Pace
from looptrace.observe.stacks.processes import Family
from looptrace.observe.stacks.scheduling import wake_promptly
from looptrace.observe.stacks.threads import Thread
from looptrace.observe.stacks.tree import CallTree

_MOST_STACKS = 200_000
_WITHOUT_A_LOOP, _MOST_YOUNG = 3, 8  # in one round, of the processes that take turns
_SHARE_FOR_NEWCOMERS, _MOST_CREDIT_S = 0.008, 0.04
_FINDING_EVERY_S, _YOUNG_NS = 0.5, 100_000_000
_FIRST_SEARCH_S, _GLANCE_EVERY_S = 0.25, 0.012


class _Search(NamedTuple):
    lost: Sequence[object]
    """Where each loader that is out of sight was last seen."""
    due: float
    pause: float


class Observer:
    """A process that has loaders is visited in every round. The others take turns."""

    def __init__(self, roots: Sequence[int], watch: Sequence[str], tree: CallTree) -> None:
        self.tree, self.shared = tree, Shared(views(watch))
        self.family = Family(roots[0], 0, lambda: roots[1:], tree)
        self.members: dict[int, Member] = {}
        self.all_members: list[Member] = []
        self.stacks: list[Stack] = []
        self.moved_at: dict[int, int] = {}
        """By thread id, when its stack last differed from the one before."""
        self.rounds = 0
        self.began = self.ended = self.shared.progressed_at = time.monotonic_ns()
        self._stacks_now: dict[int, int] = {}
        self._turns: deque[Member] = deque()
        self._credit_s, self._credited_at = _MOST_CREDIT_S, time.monotonic()
        self._searches: dict[Member, _Search] = {}
        self._pace = Pace()
        wake_promptly()
        self._find(time.monotonic())
        self._finding_due = 0.0

    @property
    def has_job_ended(self) -> bool:
        return not self.family.processes

    def run(self, seconds: float, should_stop: Callable[[], bool]) -> None:
        """`should_stop` is asked after each round, and the CPU time that it takes counts against the budget too."""
        end = time.monotonic() + seconds
        while True:
            stacks, cost_s = len(self.stacks), self._round()
            if (now := time.monotonic()) >= end or self.has_job_ended or should_stop():
                return
            interval = self._pace.interval(cost_s, (len(self.stacks) - stacks) * seconds / _MOST_STACKS)
            self._rest_until(min(now + interval, end))

    def forget(self, before: int) -> None:
        """Drops older looks, and whatever has not been seen since, so that a job can be watched for ever."""
        shared, self.stacks, self.all_members = self.shared, [], list(self.members.values())
        for track in shared.tracks.values():
            track.looks = [look for look in track.looks[:-1] if look.time >= before] + track.looks[-1:]
        for loader in shared.loaders:
            for epoch in loader.epochs:
                epoch.seen = [pair for pair in epoch.seen if pair[0].time >= before]
            loader.epochs = [epoch for epoch in loader.epochs if epoch.seen]
        shared.tracks = {key: track for key, track in shared.tracks.items() if track.pid in self.members}
        shared.loaders = [loader for loader in shared.loaders if loader.caller.pid in self.members]
        self._searches = {member: search for member, search in self._searches.items() if member.pid in self.members}
        self.moved_at, self._stacks_now = {}, {}

    def _rest_until(self, end: float) -> None:
        """A worker that has only just started may not last until the next round, so it is looked at meanwhile."""
        while end - time.monotonic() > _GLANCE_EVERY_S and (young := list(filter(self._is_young, self._turns))):
            time.sleep(_GLANCE_EVERY_S)
            self._credit_s -= self._visit(young[:_MOST_YOUNG])
        time.sleep(max(0.0, end - time.monotonic()))

    def _round(self) -> float:
        """Returns the CPU time that it took, apart from what went to new processes."""
        began = time.process_time()
        self.family.find_visitors(self.ended / 1e9)
        for_newcomers = self._visit(self._due())
        self.rounds += 1
        self.ended, cost_s = time.monotonic_ns(), time.process_time() - began - for_newcomers
        self._credit_s -= for_newcomers
        if self._should_find(now := self.ended / 1e9):
            used = time.process_time()
            self._find(now)
            self._credit_s -= time.process_time() - used
        self._search(now)
        return cost_s

    def _visit(self, members: list[Member]) -> float:
        """Returns the CPU time that went to new processes."""
        for_newcomers, draw = 0.0, random.random()
        due: list[tuple[Member, Thread, int]] = []
        for member in members:
            since, member.visited_at = member.visited_at or self.ended, time.monotonic_ns()
            for thread in member.process.threads.values():
                stride = 1 if member.is_followed(thread) else thread.stride
                if stride * draw < 1 and not thread.has_gone:
                    # All are read before any is made sense of. If we have taken a thread's core, they soon change.
                    thread.look()
                    due.append((member, thread, max(1, member.visited_at - since) * stride))
        for member, thread, weight in due:
            used = time.process_time() if self._is_young(member) else None
            if sample := thread.sample():
                look = member.read(thread, sample)
                self.stacks.append(Stack(thread.time, weight, thread.pid, thread.tid, sample, look))
                if self._stacks_now.get(thread.tid) != sample[0][0]:
                    self._stacks_now[thread.tid], self.moved_at[thread.tid] = sample[0][0], thread.time
            else:
                member.read_outside_python(thread)
            for_newcomers += time.process_time() - used if used else 0
        return for_newcomers

    def _due(self) -> list[Member]:
        if not self.rounds:
            return list(self.members.values())
        loops = [member for member in self.members.values() if member.loaders]
        others: list[Member] = []
        # A worker's time is mostly known from the kernel's counters, so the loop's wait needs the looks more.
        in_turn = len(loops) * (self.rounds % 2) if loops else _WITHOUT_A_LOOP
        for _ in range(len(self._turns)):
            # A worker that has only just started may not last until its turn would come.
            if len(others) >= (_MOST_YOUNG if self._is_young(self._turns[0]) else in_turn):
                break
            if (member := self._turns.popleft()) is self.members.get(member.pid) and not member.loaders:
                others.append(member)
        self._turns += others
        return loops + others

    def _is_young(self, member: Member) -> bool:
        return member.is_new and time.monotonic_ns() - member.found_at < _YOUNG_NS

    def _should_find(self, now: float) -> bool:
        """New processes are costly to read. Where workers come and go all the time, only some epochs' are followed."""
        self._credit_s = min(self._credit_s + _SHARE_FOR_NEWCOMERS * (now - self._credited_at), _MOST_CREDIT_S)
        self._credited_at = now
        has_new_workers, self.shared.has_new_workers = self.shared.has_new_workers, False
        return self._credit_s > 0 and (has_new_workers or now >= self._finding_due)

    def _find(self, now: float) -> None:
        """Brings the members up to date with the processes and threads that have come and gone."""
        self.family.refresh(now)
        processes = self.family.processes
        for pid, member in list(self.members.items()):
            if pid not in processes or processes[pid].interpreter is not member.interpreter:
                del self.members[pid]
        for pid, process in processes.items():
            if pid not in self.members and process.interpreter:
                parent = self.members.get(process.parent.pid) if process.parent else None
                member = self.members[pid] = Member(process, process.interpreter, parent, self.shared)
                member.is_new = self.rounds > 0
                self.all_members.append(member)
                self._turns.appendleft(member)
        # A process that is still starting has threads to come.
        is_settling = any(map(self._is_young, self.members.values()))
        self._finding_due = now + (_YOUNG_NS / 2e9 if is_settling else _FINDING_EVERY_S)

    def _search(self, now: float) -> None:
        """A search takes milliseconds, so it is made only where a loader is out of sight, and ever less often."""
        for member in (member for member in self.members.values() if not member.is_worker):
            lost, search = [loader.latest for loader in member.loaders if not loader.handle], self._searches.get(member)
            if member.loaders and not lost:
                continue
            if search is None or search.lost != lost:
                search = _Search(lost, now + _FIRST_SEARCH_S * (self.rounds > 1), _FIRST_SEARCH_S)
            if now >= search.due:
                member.search()
                search = _Search(lost, now + 4 * search.pause, 4 * search.pause)
            self._searches[member] = search
