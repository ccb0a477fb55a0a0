"""Objects are read rightly from each version of Python."""

import contextlib
import random
import re
import sys

import pytest
from running import eventually
from sampling import every_python, python
from untraced import SCRIPTS, started

from looptrace.attach.search import find_objects, globals_at
from looptrace.observe.stacks.interpreter import Interpreter
from looptrace.observe.stacks.objects import Heap

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other processes are read on Linux only")


@contextlib.contextmanager
def holding(version):
    """Gives the heap, and the address, code and globals of the frame of `hold`."""
    with started(python(version), SCRIPTS / "holding.py") as process:
        interpreter, addresses = Interpreter(process.pid), []
        thread = interpreter.threads()[0][process.pid]
        code, namespace, _ = eventually(lambda: interpreter.frames(thread, addresses))[-1]
        yield Heap(interpreter), addresses[0], code, namespace


def variable(heap, frame, code, name):
    return heap.value_at(heap.address_in(frame, code, name))


@every_python
def test_variables_attributes_and_numbers(version):
    with holding(version) as (heap, frame, code, _):
        few, with_a_dict, many, pair = (variable(heap, frame, code, x) for x in ("few", "with_a_dict", "many", "pair"))
        assert (few.type_name, few.attribute("number").number, few.attribute("flag").number) == ("Few", 2**40 + 5, 1)
        assert [item.number for item in few.attribute("items").items()] == [1, -2, 3]
        assert with_a_dict.attribute("number").number == -7
        assert [many.attribute(f"field_{n}").number for n in (0, 3, 4, 59)] == [1000, None, 1004, 1059]
        assert pair.length == 2
        assert [item.attribute("number").number for item in pair.items()] == [0, None]
        assert not few.attribute("absent", "deeper") and not variable(heap, frame, code, "absent")
        if version != "3.10":  # which keeps an argument that a closure uses apart from the others
            assert variable(heap, frame, code, "captured").number == 11


@every_python
def test_an_iterator_is_found_behind_wrappers_and_in_globals(version):
    with holding(version) as (heap, frame, code, namespace):
        roots = [("frame", list(heap.referents_of_frame(frame, code))), ("globals", globals_at(heap, namespace))]
        for root in roots:
            assert [origin for origin, _ in find_objects(heap, re.compile("Wanted"), [root])] == [root[0]]


@every_python
def test_stale_addresses_raise_nothing(version):
    with holding(version) as (heap, frame, code, _):
        draw, near = random.Random(0), variable(heap, frame, code, "few").address
        addresses = [near + 8 * draw.randrange(-20_000, 20_000) for _ in range(3000)] + [0, 1, 2**63, 2**64 - 8]
        found = [each for each in map(heap.at, addresses) if each]
        for each in found:
            each.attribute("number"), each.items(4), each.referents(4), each.number
        assert 0 < len(found) < len(addresses) / 2
