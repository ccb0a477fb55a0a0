"""Line tables are decoded as the Python that wrote them decodes them."""

import json
import subprocess
import sys

from hypothesis import given
from hypothesis import strategies as st
from sampling import SCRIPTS, every_python, python

from looptrace.observe.stacks.lines import line_table

# Each takes a gap, of blank lines or of columns, so that every form of entry and long varints come up.
STATEMENTS = (
    "x = f(a,{lines}b)",
    "x = [i for i in a{lines} if i]",
    "for i in a:{lines}\n    x +={columns} i",
    "while a:{lines}\n    a = a{columns}.b",
    "try:{lines}\n    f()\nexcept E as e:\n    raise{lines}\nfinally:\n    g()",
    "with a as b:{lines}\n    pass",
    "def f():{lines}\n    yield from ({lines}a{columns} or b)",
    "async def f():{lines}\n    await a",
    "x = (" + "a, " * 200 + "{lines})",
)
gaps = st.sampled_from([0, 1, 2, 3, 31, 32, 127, 128, 300, 5000])
programs = st.lists(st.tuples(st.sampled_from(STATEMENTS), gaps, gaps), min_size=1, max_size=6).map(
    lambda parts: "\n".join(text.format(lines="\n" * lines, columns=" " * columns) for text, lines, columns in parts)
)


def check(interpreter, minor, paths):
    printed = subprocess.run([interpreter, SCRIPTS / "line_tables.py", *paths], capture_output=True, check=True).stdout
    for table, first_line, lines in map(json.loads, printed.splitlines()):
        decoded = line_table(bytes.fromhex(table), first_line, minor)
        assert [decoded.line_at(2 * index) for index in range(-1, len(lines) + 1)] == [None, *lines, None]


@every_python
def test_generated_programs(version, tmp_path):
    paths = []

    @given(programs)
    def write(source):
        paths.append(tmp_path / f"{len(paths)}.py")
        paths[-1].write_text(source)

    write()
    check(python(version), int(version[2:]), [*paths, *SCRIPTS.glob("*.py")])


@given(st.binary(max_size=40), st.integers(-4, 400), st.sampled_from([10, sys.version_info.minor, 14]))
def test_a_table_that_was_overwritten_raises_nothing(table, offset, minor):
    assert isinstance(line_table(table, 1, minor).line_at(offset), int | None)
