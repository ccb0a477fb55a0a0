"""Reads a thread's stack once, for `top` and stall warnings."""

from looptrace.observe.stacks.interpreter import Interpreter, NotReady
from looptrace.observe.stacks.layouts import Unsupported
from looptrace.observe.stacks.tree import CallTree, Frame
from looptrace.observe.stacks.unwinder import Unwinder

_MOST_NODES = 10_000


def stack_now(pid: int, tid: int) -> list[Frame]:
    """Outermost first. Empty if it cannot be read, for whatever reason."""
    try:
        interpreter = Interpreter(pid)
    except (NotReady, Unsupported, OSError):
        return []
    tree, thread = CallTree(_MOST_NODES), interpreter.threads()[0].get(tid)
    unwound = thread and Unwinder(interpreter, tree).unwind(thread)
    return tree.frames(unwound[0]) if unwound else []
