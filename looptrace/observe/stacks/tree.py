"""The stacks that a job has been seen in, as a tree of frames that holds only calls known to be real.

A stack is read while it changes, so it can pair a line with a function that some other line called. Such a pair
cannot hold still: the line and the function never run together, so a second reading shows both at most one time in
four. A call is therefore believed once it has held through a run of further readings, and from then on one reading
is enough. Until then its time is charged to the line that made it, and moved when the call is believed.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from looptrace.observe.stacks.code import Function

ROOT = 0
READINGS_TO_BELIEVE = 10
_MOST_DOUBTED, _MOST_WAITING = 20_000, 50_000


class Frame(NamedTuple):
    function: Function
    line: int


Call = tuple[Frame | None, Function]  # a thread's outermost function has no caller
Amend = Callable[[int], None]


class CallTree:
    def __init__(self, most_nodes: int, on_node: Callable[[int, int, Frame], None] | None = None) -> None:
        """A stack is the number of its innermost node. `on_node` is given each new one, its parent and its frame."""
        self._most_nodes = most_nodes
        self._on_node = on_node
        self._nodes: dict[tuple[int, Frame], int] = {}
        self._parents = [ROOT]
        self._frames: list[Frame | None] = [None]
        self._believed: set[Call] = set()
        self._streaks: dict[Call, int] = {}
        self._waiting: dict[Call, list[tuple[int, Sequence[Frame], Amend]]] = {}
        self._waiting_count = 0

    @property
    def is_full(self) -> bool:
        return len(self._nodes) >= self._most_nodes

    def frame(self, node: int) -> Frame | None:
        return self._frames[node]

    def frames(self, node: int) -> list[Frame]:
        """Outermost first."""
        found = []
        while frame := self._frames[node]:
            found.append(frame)
            node = self._parents[node]
        return found[::-1]

    def doubts(self, call: Call) -> bool:
        return call not in self._believed

    def descend(self, node: int, frames: Sequence[Frame]) -> list[int]:
        """The nodes of `frames` beneath `node`, as far as their calls are believed and there is room."""
        path = []
        for frame in frames:
            if (child := self._nodes.get((node, frame))) is None:
                if (self._frames[node], frame.function) not in self._believed or self.is_full:
                    break
                child = self._nodes[node, frame] = len(self._frames)
                self._parents.append(node)
                self._frames.append(frame)
                if self._on_node:
                    self._on_node(child, node, frame)
            path.append(node := child)
        return path

    def count_readings(self, call: Call, held: int) -> None:
        """After it was seen, it held for this many readings in a row. A short call builds up its run over several."""
        if len(self._streaks) >= _MOST_DOUBTED:
            self._streaks.clear()
        streak = self._streaks.pop(call, 0) + held
        if held and streak < READINGS_TO_BELIEVE:
            self._streaks[call] = streak
        elif held:
            self._believed.add(call)
            for node, frames, amend in self._waiting.pop(call, ()):
                self._waiting_count -= 1
                if path := self.descend(node, frames):
                    amend(path[-1])
                    self.amend_later(path[-1], frames[len(path) :], amend)

    def amend_later(self, node: int, frames: Sequence[Frame], amend: Amend) -> None:
        """`amend` is given a deeper node if the calls to `frames` come to be believed."""
        if frames and not self.is_full:
            if self._waiting_count >= _MOST_WAITING:
                self._waiting.clear()
                self._waiting_count = 0
            self._waiting.setdefault((self._frames[node], frames[0].function), []).append((node, frames, amend))
            self._waiting_count += 1
