"""Prints each code object of some source files: its line table, and the line that Python gives each instruction."""

import json
import sys


def code_objects(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, type(code)):
            yield from code_objects(constant)


for path in sys.argv[1:]:
    with open(path, "rb") as file:
        for code in code_objects(compile(file.read(), path, "exec")):
            lines = [line for start, end, line in code.co_lines() for _ in range(start, end, 2)]
            print(json.dumps([code.co_linetable.hex(), code.co_firstlineno, lines]))
