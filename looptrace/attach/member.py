"""One Python process of the job: what each of its threads is doing, and how far each of its loaders has got."""

import contextlib
import os
import re
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from looptrace.attach.jobs import rank_in, start_method
from looptrace.attach.library import Call, Description, Place, Position, Role, Sighting, Stage, View
from looptrace.attach.looks import Loader, Look, ThreadId, Track
from looptrace.attach.search import find_objects, globals_at
from looptrace.format import State
from looptrace.installs import library_folder
from looptrace.observe.blocking import waits_for_another_process
from looptrace.observe.procfs import inner_id, namespace_of
from looptrace.observe.stacks.interpreter import Interpreter
from looptrace.observe.stacks.objects import Heap, Object
from looptrace.observe.stacks.processes import Process
from looptrace.observe.stacks.threads import Sample, Thread
from looptrace.packages import package_of

_READY = (State.RUNNING, State.WAITING_FOR_CORE, State.GC)
_IN_THE_STEP, _IDLE = Sighting(Stage.STEP), Sighting(Stage.IDLE)
_AT_AN_EPOCHS_EDGE = (Stage.PREPARE, Stage.SPAWN, Stage.SHUTDOWN)
_MOST_FOLLOWED, _MOST_PLACES = 8, 20_000
_LOOKS_BETWEEN_LISTINGS = 8
_PROCESS_CLOCK = 2  # CPUCLOCK_SCHED, as in clock_getcpuclockid(3), which needs no permission


@dataclass
class Shared:
    """What a job's members have in common."""

    views: list[View]
    places: dict[tuple[int, ...], tuple[View, Place] | None] = field(default_factory=dict)
    """By the addresses of a stack's code objects."""
    tracks: dict[ThreadId, Track] = field(default_factory=dict)
    loaders: list[Loader] = field(default_factory=list)
    delivered: int = 0
    has_new_workers: bool = False
    progressed_at: int = 0
    """When a batch last arrived, or loading was last seen to move on to another sample."""


class _Frames:
    def __init__(self, heap: Heap, thread: Thread) -> None:
        self.tid, self._heap, self._frames, self._addresses = thread.tid, heap, thread.frames or [], thread.addresses

    def address(self, depth: int | None, name: str) -> int:
        """`depth` is negative, and counts from the innermost frame."""
        if depth is None or -depth > min(len(self._frames), len(self._addresses)):
            return 0
        return self._heap.address_in(self._addresses[-depth - 1], self._frames[depth][0], name)

    def variable(self, depth: int | None, name: str) -> Object:
        return self._heap.value_at(self.address(depth, name))


class Member:
    def __init__(self, process: Process, interpreter: Interpreter, parent: "Member | None", shared: Shared) -> None:
        self.process, self.interpreter, self.pid, self._shared = process, interpreter, process.pid, shared
        self.start_method = start_method(self.pid, parent.pid if parent else None)
        self.heap: Heap = Heap(interpreter, parent.heap if parent and self.start_method == "fork" else None)
        self.rank = None if self.start_method else rank_in(self.pid)
        """Its rank and the number of ranks, if its launcher gave it those."""
        self.views = shared.views
        self.is_new = False
        self.is_worker = False
        self.found_at, self.visited_at = time.monotonic_ns(), 0
        self.tracks: dict[int, Track] = {}
        self.loaders: list[Loader] = []
        self._namespace = namespace_of(self.pid, "pid") if interpreter.inner_pid != self.pid else None
        self._replaced: deque[Position] = deque(maxlen=_MOST_FOLLOWED)
        self._sender: Thread | None = None
        self._latest: dict[int, tuple[object, View | None, Role | None, Sighting]] = {}

    def is_followed(self, thread: Thread) -> bool:
        """Whether it must be looked at in every visit. Any other thread is looked at less while it is idle."""
        track = self.tracks.get(thread.tid)
        return track is not None and (track.role is not None or bool(self.loaders))

    def read(self, thread: Thread, sample: Sample) -> Look | None:
        """Call this just after the thread was sampled. None for a thread that has no part in loading."""
        view, role, sighting = self._sighting(thread)
        if role is Role.SENDER:
            self._sender = thread
            return None
        if role is None and thread.tid != self.pid and thread.tid not in self.tracks:
            return None
        track = self._track(thread.tid)
        if role is Role.WORKER and not self.is_worker:
            self._become_a_worker(track)
        if role is Role.CALLER and self.is_worker:  # A loader that a dataset uses inside a worker is part of a sample.
            return None
        track.role = track.role or role
        if role is None and track.role is Role.POOLED:
            sighting = _IDLE
        if role is None and track.role in (Role.WORKER, Role.HELPER):  # It is on its way out.
            return None
        loader = self._loader_at(view, sighting, thread) if view and role is Role.CALLER else None
        look = self._look(thread, track, sample, sighting, loader)
        if track.looks and _has_moved_on(track.looks[-1], look):
            self._shared.progressed_at = look.time
        track.looks.append(look)
        if loader:
            loader.caller, loader.takes_first = track, loader.takes_first or sighting.takes_first
        for each in [each for each in self.loaders if each.handle and each.caller is track][-_MOST_FOLLOWED:]:
            self._follow(each, look)
        return look

    def read_outside_python(self, thread: Thread) -> None:
        """A pool's thread may be a native library's, which has no stack between its tasks."""
        if (track := self.tracks.get(thread.tid)) and track.role is Role.POOLED and not thread.has_gone:
            state = State.RUNNING if thread.call.startswith(b"running") else State.BLOCKED
            track.looks.append(self._look(thread, track, ((0, ()), state, None), _IDLE, None))

    def _become_a_worker(self, track: Track) -> None:
        """For a moment after the fork it has only its parent's frames, and so may have seemed to call a loader."""
        self.is_worker, track.role = True, Role.WORKER
        track.looks = [look._replace(sighting=_IN_THE_STEP, loader=None) for look in track.looks]
        self._shared.loaders[:] = [loader for loader in self._shared.loaders if loader not in self.loaders]
        self.loaders = []

    def calls(self, thread: Thread) -> list[Call]:
        """Outermost first. A forked process's begin with the function that it was started for."""
        codes = (self.interpreter.codes.code(code, namespace) for code, namespace, _ in thread.frames or ())
        calls = [Call(*code.function[:2]) if code else Call("", "") for code in codes]
        starts = (at for at, x in enumerate(calls) if x.name == "_bootstrap" and x.file.endswith("/process.py"))
        return calls[max(starts, default=0) :]

    def search(self) -> None:
        """Looks for loaders that no thread has been seen inside."""
        views = [view for view in self.views if view.handle_types]
        wanted = re.compile("|".join(f"(?:{view.handle_types})" for view in views))
        known = self.loaders.copy()
        for thread, found in find_objects(self.heap, wanted, self._roots()):
            for view in (view for view in views if re.fullmatch(view.handle_types or "", found.type_name)):
                if any(loader.handle == found.address for loader in self.loaders):
                    continue
                # Between two epochs, a loader that is in sight may have its last iterator as well as its next.
                description = view.describe(self.heap, found.address)
                alike = [each for each in known if description and self._has_the_same_data(each, description)]
                if not alike or not all(each.handle for each in alike):
                    self._adopt(view, found.address, thread, is_calling=False)

    def _roots(self) -> Iterator[tuple[Thread, list[int]]]:
        threads = sorted(self.process.threads.values(), key=lambda thread: thread.tid == self.pid)
        for thread in threads:  # Where a thread prefetches, the main one also refers to its loader.
            for frame, (code, _, _) in zip(thread.addresses, reversed(thread.frames or ()), strict=False):
                yield thread, list(self.heap.referents_of_frame(frame, code))
        for thread in threads[-1:]:
            for code, namespace in dict.fromkeys(frame[:2] for frame in thread.frames or ()):
                if (found := self.interpreter.codes.code(code, namespace)) and not package_of(found.function.file):
                    yield thread, globals_at(self.heap, namespace)

    def _sighting(self, thread: Thread) -> tuple[View | None, Role | None, Sighting]:
        frames, latest, places = thread.frames, self._latest.get(thread.tid), self._shared.places
        if latest and (frames is latest[0] or frames is None):  # It has not run since, or could not be read.
            return latest[1:]
        if (codes := tuple([frame[0] for frame in frames or ()])) not in places:
            if len(places) >= _MOST_PLACES:
                places.clear()
            places[codes] = self._place(self.calls(thread))
        if found := places[codes]:
            seen = found[0], found[1].role, found[0].sighting(found[1], _Frames(self.heap, thread))
            self._latest[thread.tid] = frames, *seen
        else:
            self._latest[thread.tid] = frames, None, None, _IN_THE_STEP
        return self._latest[thread.tid][1:]

    def _place(self, calls: list[Call]) -> tuple[View, Place] | None:
        for view in self.views:
            if place := view.place(calls):
                return view, place._replace(depths={name: at - len(calls) for name, at in place.depths.items()})
        return None

    def _track(self, tid: int) -> Track:
        if (track := self.tracks.get(tid)) is None:
            track = self.tracks[tid] = Track(self.pid, tid, self.is_new, start_method=self.start_method or "fork")
            self._shared.tracks[self._namespace, inner_id(self.pid, tid) if self._namespace else tid] = track
            with contextlib.suppress(OSError):
                track.cores = sorted(os.sched_getaffinity(tid))
        return track

    def _look(self, thread: Thread, track: Track, sample: Sample, sighting: Sighting, loader: Loader | None) -> Look:
        (stack, _), state, blocked_on = sample
        (cpu, queued), others, sending = thread.scheduled(), 0, 0
        if track.looks:
            others, sending = track.looks[-1].others, track.looks[-1].sending
        if thread.tid == self.pid:
            with contextlib.suppress(OSError):
                others = time.clock_gettime_ns(~self.pid << 3 | _PROCESS_CLOCK) - cpu
        if self._sender and track.role is Role.WORKER:
            track.sender, sending = self._sender.tid, self._sender.scheduled(afresh=True)[0]
        is_queued = sighting.stage is Stage.FETCH and state == State.BLOCKED and waits_for_another_process(thread.call)
        is_ready = state in _READY
        blocked_on = None if is_ready else blocked_on
        return Look(thread.time, sighting, loader, is_ready, cpu, queued, others, sending, stack, blocked_on, is_queued)

    def _loader_at(self, view: View, sighting: Sighting, thread: Thread) -> Loader | None:
        """The one that this thread is calling."""
        known = next((each for each in self.loaders if each.handle == sighting.handle and each.view is view), None)
        if not known and sighting.stage is Stage.SHUTDOWN and (last := view.describe(self.heap, sighting.handle)):
            # A loop that makes its next iterator before it drops the last one stops the last one's workers afterwards.
            known = next((each for each in self.loaders if self._has_the_same_data(each, last)), None)
        loader = (known or self._adopt(view, sighting.handle, thread, is_calling=True)) if sighting.handle else None
        if loader and not loader.has_been_called and sighting.stage not in _AT_AN_EPOCHS_EDGE:
            loader.has_been_called, loader.site = True, self._site(thread, is_calling=True)
        return loader

    def _adopt(self, view: View, handle: int, thread: Thread, is_calling: bool) -> Loader | None:
        description = view.describe(self.heap, handle)
        if description is None or any(description.facts["title"] in each.wrapper_titles for each in self.views):
            return None
        position = view.position(self.heap, handle, description, None)
        # A loop may keep its last iterator for a while. But one that is used again is a loader in its own right.
        is_in_use_again = position is not None and position in self._replaced
        alike = (x for x in self.loaders if (is_calling or not x.handle) and self._has_the_same_data(x, description))
        if is_in_use_again or (loader := next(alike, None)) is None:
            loader = Loader(view, description, self._track(thread.tid), handle, self._site(thread, is_calling))
            loader.caller.role = Role.CALLER
            self._shared.loaders.append(loader)
        else:
            self.loaders.remove(loader)
            if loader.handle and loader.latest and loader.latest[1].delivered:
                self._replaced.append(loader.latest[1])
        loader.handle, loader.description = handle, description
        self.loaders.append(loader)
        return loader

    def _has_the_same_data(self, loader: Loader, description: Description) -> bool:
        """A loader has a new iterator in each epoch, and may be given a new dataset as its old one is freed."""
        if (was := loader.description).facts != description.facts:
            return False
        if was.data == description.data or not (old := self.heap.at(was.data)):
            return True
        # Any other object may have taken a freed dataset's place.
        return old.type_name != self.heap.at(description.data).type_name

    def _follow(self, loader: Loader, look: Look) -> None:
        sighting = look.sighting if look.loader is loader else None
        position = loader.view.position(self.heap, loader.handle, loader.description, sighting)
        if position and not loader.could_reach(position):
            # The job goes on while we read, so a counter may have been freed, and its place given to another number.
            position = loader.view.position(self.heap, loader.handle, loader.description, sighting)
        if position is None or position.data != loader.description.data:
            loader.handle = 0
            return
        if (arrived := loader.note(look, position)) > 0:
            self._shared.delivered += arrived
            self._shared.progressed_at = look.time
        epoch = loader.epochs[-1]
        is_starting = sighting is not None and sighting.stage in (Stage.PREPARE, Stage.SPAWN)
        # Workers that are slow to start are listed as they come, and any others once they have all been started.
        if not epoch.is_crewed and (not is_starting or len(epoch.seen) % _LOOKS_BETWEEN_LISTINGS == 0):
            workers, helpers = loader.view.crew(self.heap, loader.handle)
            epoch.is_crewed = not is_starting
            self._shared.has_new_workers |= any((self._namespace, pid) not in self._shared.tracks for pid in workers)
            epoch.workers = [(self._namespace, pid) for pid in workers]
            epoch.helpers = [(self._namespace, tid) for tid in helpers]

    def _site(self, thread: Thread, is_calling: bool) -> tuple[str, int]:
        """The user's innermost line, leaving out whatever the loader has called."""
        frames, codes = thread.frames or [], self.interpreter.codes
        found = self._shared.places.get(tuple(frame[0] for frame in frames)) if is_calling else None
        places = []
        for address, namespace, instruction in frames[: min(found[1].depths.values())] if found else frames:
            if (code := codes.code(address, namespace)) and (
                line := code.lines.line_at(codes.offset(code, instruction))
            ):
                places.append((code.function.file, line))
        outside = [place for place in places if not package_of(place[0])]
        own = [place for place in outside if not library_folder(place[0], [outside[0][0]])]
        return (own or outside or places or [("unknown", 0)])[-1]


def _has_moved_on(before: Look, after: Look) -> bool:
    """Whether it has entered or left a loader, gone on to another sample, or finished its batch."""
    is_loading = Stage.FETCH in (before.sighting.stage, after.sighting.stage)
    return before.loader is not after.loader or (is_loading and before.sighting != after.sighting)
