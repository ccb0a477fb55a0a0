"""All that is kept of a job that is watched: its looks, its stacks, the machine's readings, and notes about the run."""

import os
import re
import time
from collections import Counter
from pathlib import Path
from typing import Any

import psutil

import looptrace
from looptrace import words
from looptrace.attach import jobs
from looptrace.attach.held_file import HeldFile
from looptrace.attach.observer import Observer
from looptrace.attach.sources import Sources
from looptrace.attach.standstill import Standstill
from looptrace.errors import LooptraceError
from looptrace.launch.pauses import Pauses
from looptrace.observe import machine
from looptrace.observe.sampler import Sampler
from looptrace.observe.stacks import refusals
from looptrace.observe.stacks.records import StackWriter
from looptrace.record.budget import DEFAULT_BUDGET, Budget

# The files that a process maps once it uses a device, and the name of the library behind each.
_DEVICES = {"/dev/nvidia": "CUDA", "/dev/kfd": "ROCm", "/dev/accel": "XLA", "/dev/dri/render": "XPU"}
_OFTEN = 0.002  # of all stacks. Rarer lines are never shown, so their source is not kept.


class Recording:
    def __init__(self, roots: list[int], watch: tuple[str, ...], budget: Budget) -> None:
        pid = next(iter(jobs.processes_of(roots)), roots[0])
        self._log, self._stacks = HeldFile(os.getpid()), HeldFile(os.getpid())
        self._files: dict[HeldFile, int] = {}
        self.command, self._watch = jobs.command_of(pid), watch
        try:
            self._facts: dict[str, Any] = {
                "command": self.command,
                "machine": machine.describe(pid),
            }
            # The kernel gives a process's start to within a second.
            self._began_at = round((psutil.Process(pid).create_time() + 1) * 1e9)
            self._stack_writer = StackWriter(self._stacks, DEFAULT_BUDGET, os.readlink(f"/proc/{pid}/cwd"))
            self.observer = Observer(roots, watch, self._stack_writer.tree)
            self._sampler = Sampler(self._log, budget, pid, os.getpid(), is_ours=False)
        except (OSError, psutil.Error):
            raise LooptraceError(f"process {pid} has ended.") from None
        for root in roots:
            self._sampler.watch(root)
        self._pauses, self._sources = Pauses(pid), Sources(pid, self._began_at)
        self._devices: dict[int, str | None] = {}

    def take_readings(self) -> None:
        """Whichever are due."""
        self._sampler.sample_if_due()
        self._pauses.check_if_due()
        for pid in {loader.caller.pid for loader in self.observer.shared.loaders} - self._devices.keys():
            found = re.search("|".join(_DEVICES), jobs.maps_of(pid))
            self._devices[pid] = found and _DEVICES[found[0]]

    def finish(self, standstill: Standstill | None) -> None:
        """Works out the records, while the job's own files can still be read."""
        observer, began = self.observer, self.observer.began
        self._sampler.sample()
        ended = time.monotonic_ns()
        # NumPy takes a tenth of a second to import, which a stuck job's answer should not wait for.
        from looptrace.attach.spans.events import write_events
        from looptrace.attach.spans.job import work_out

        files = {pid: HeldFile(pid) for pid in {loader.caller.pid for loader in observer.shared.loaders}}
        sheet = work_out(observer, {pid: file.stem for pid, file in files.items()}, self._sources, standstill)
        members = {member.pid: member for member in observer.all_members}
        for pid, spans in sheet.spans.items():
            file, member = files.get(pid) or HeldFile(pid), members.get(pid)
            since, until = sheet.lifetimes.get(pid, (began, member.visited_at if member else ended))
            self._files[file] = max(began, int(since))
            file.note("process", parent=member.process.parent.pid if member and member.process.parent else 0)
            for note in sheet.notes[pid]:
                file.note(note.pop("topic"), **note)
            if device := self._devices.get(pid):
                file.note("accelerator", library=device)
            write_events(file, spans)
            if pid not in observer.members:
                self._log.note("gone", pid=pid, time=min(int(until), ended))
        for stack in sheet.placed(observer.stacks):
            (node, doubted), state, blocked_on = stack.sample
            node = (observer.tree.descend(node, doubted) or [node])[-1]
            self._stack_writer.write(
                min(stack.time, ended), stack.weight, stack.pid, stack.tid, ((node, ()), state, blocked_on)
            )
        self._note_the_run(sheet.remarks, standstill, ended)
        self._files |= {self._log: began, self._stacks: began + 1}  # Files of one pid are told apart by their start.

    def save(self, capture: Path) -> None:
        for file, began in self._files.items():
            file.save(capture, began)

    def _note_the_run(self, remarks: list[str], standstill: Standstill | None, ended: int) -> None:
        observer, note = self.observer, self._log.note
        if observer.has_job_ended:
            remarks.append(
                f"The job ended after it had been watched for {words.duration((ended - observer.began) / 1e9)}."
            )
        if observer.family.has_lasting_failure and observer.family.last_failure:
            self._stacks.note("no-stacks", reason=refusals.explain(observer.family.last_failure, has_read_some=True))
        seen = {loader.title for loader in observer.shared.loaders}
        remarks += (
            f"No thread was seen in {name}, which --watch names. Check its spelling, and that the loop calls it."
            for name in self._watch
            if name.rpartition(":")[2] not in seen
        )
        watching = {
            "interval": (observer.ended - observer.began) // max(1, observer.rounds - 1),
            "job_began": self._began_at,
            "remarks": remarks,
            "standstill": standstill and [line.strip() for line in standstill.lines],
            "sources": self._quoted_lines() if self._sources.root else None,
        }
        note(
            "run", way_in="attach", version=looptrace.__version__, time=observer.began, watching=watching, **self._facts
        )
        note("job", pid=self._pauses.job, pauses=self._pauses.stretches)
        note("end", status=None, stopped=False, write_failure=None, time=ended)

    def _quoted_lines(self) -> dict[str, str]:
        """For a job in a container, whose files the report cannot read: its common lines, as far as they are safe."""
        from looptrace.reduce.source_lines import quotable

        tree, seen = self.observer.tree, Counter[tuple[str, int]]()
        for stack, count in Counter(stack.sample[0][0] for stack in self.observer.stacks).items():
            seen.update(dict.fromkeys(((frame.function.file, frame.line) for frame in tree.frames(stack)), count))
        common = (place for place, count in seen.items() if count >= _OFTEN * len(self.observer.stacks))
        texts = {
            f"{file}:{line}": quotable(self._sources.text(file), line)
            for file, line in common
            if self._sources.line(file, line)
        }
        return {place: text for place, text in texts.items() if text}
