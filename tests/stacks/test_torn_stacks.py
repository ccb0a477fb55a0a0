"""A stack that changes while it is read never gives a false line or a false call."""

import ast
import itertools
import subprocess
from collections import Counter

import pytest
from running import eventually
from sampling import SCRIPTS, child, every_python, marks, python

from looptrace.observe.stacks.code import Function
from looptrace.observe.stacks.interpreter import Interpreter
from looptrace.observe.stacks.tree import READINGS_TO_BELIEVE, ROOT, CallTree, Frame
from looptrace.observe.stacks.unwinder import Unwinder

READS = 20_000


@every_python
def test_every_call_and_line_is_real(version):
    tree = CallTree(100_000)
    with child(python(version), "churning.py") as (interpreter, thread):
        unwinder = Unwinder(interpreter, tree)
        seen = Counter(unwinder.unwind(thread)[0] for _ in range(READS))
    source = ast.parse((SCRIPTS / "churning.py").read_text())
    extents = {f.name: range(f.lineno, f.end_lineno + 1) for f in ast.walk(source) if isinstance(f, ast.FunctionDef)}
    for stack in seen.keys() - {ROOT}:
        frames = tree.frames(stack)
        assert frames[0].function.name == "<module>"
        for caller, callee in itertools.pairwise(frames):
            name = callee.function.name.rpartition(".")[2]
            assert name in marks("churning.py").get(caller.line, ()), frames
            assert callee.line in extents[name], frames
    assert seen[ROOT] < 0.05 * READS


@every_python
@pytest.mark.parametrize("has_files", [False, True])
def test_code_at_a_reused_address_is_not_taken_for_the_old(version, has_files, tmp_path):
    command = [python(version), SCRIPTS / "regenerating.py", *[tmp_path] * has_files]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            process.stdout.readline()
            interpreter, tree, addresses = Interpreter(process.pid), CallTree(100_000), set()
            unwinder, thread = Unwinder(interpreter, tree), interpreter.threads()[0][process.pid]
            for number in range(100):
                frames = eventually(lambda: tree.frames(unwinder.unwind(thread)[0])[1:])
                assert all(f"{number:04}" in frame.function.file.rpartition("/")[2] for frame in frames)
                addresses.add(interpreter.frames(thread)[-1][0])
                process.stdin.write(b".")
                process.stdout.readline()
        finally:
            process.kill()
    assert len(addresses) < 100


def test_time_moves_to_a_short_call_once_it_is_believed():
    outer, inner = Frame(Function("a.py", "outer", 1), 2), Frame(Function("a.py", "inner", 5), 6)
    tree, amended = CallTree(10), []
    tree.count_readings((None, outer.function), READINGS_TO_BELIEVE)
    (node,) = tree.descend(ROOT, [outer, inner])
    tree.amend_later(node, [inner], amended.append)
    for held in [1] * (READINGS_TO_BELIEVE - 1) + [0] + [1] * (READINGS_TO_BELIEVE - 1):
        tree.count_readings((outer, inner.function), held)
    assert amended == []
    tree.count_readings((outer, inner.function), 1)
    assert [tree.frames(stack) for stack in amended] == [[outer, inner]]
