"""Runs one piece of code after another, all alike, so that each gets the address of an earlier one.

It stops in each until it is sent a byte. Given a folder, the code is that of files there; otherwise, of functions.
"""

import os
import sys

STOP = "os.write(1, b'\\n'), os.read(0, 1)"

namespace = {"os": os}
for number in range(1000):
    if len(sys.argv) > 1:
        source, file = STOP, f"{sys.argv[1]}/{number:04}.py"
        with open(file, "w") as written:
            written.write(source)
    else:
        source, file = f"def step():\n    {STOP}\nstep()\ndel step", f"<made {number:04}>"
    exec(compile(source, file, "exec"), namespace)
