"""The offsets and opcodes that we use are those in each Python's own headers."""

import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
from sampling import child, every_python, python

PROGRAM = r"""
#define Py_BUILD_CORE 1
#include <stddef.h>
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_runtime.h>
#include <internal/pycore_interp.h>
#define MINOR PY_MINOR_VERSION
#if MINOR >= 14
#include <internal/pycore_interpframe.h>
#elif MINOR >= 11
#include <internal/pycore_frame.h>
#endif
#define SAY(name, type, field) printf(#name " %zu\n", offsetof(type, field));
int main() {
  printf("ascii_header %zu\nunicode_header %zu\n", sizeof(PyASCIIObject), sizeof(PyCompactUnicodeObject));
  SAY(main_interpreter, _PyRuntimeState, interpreters.main) SAY(collecting, PyInterpreterState, gc.collecting)
  SAY(pthread, PyThreadState, thread_id) SAY(file, PyCodeObject, co_filename)
  SAY(first_line, PyCodeObject, co_firstlineno) SAY(line_table, PyCodeObject, co_linetable)
  SAY(stack_size, PyCodeObject, co_stacksize) SAY(tuple_items, PyTupleObject, ob_item)
#if MINOR == 10
  SAY(locals, PyFrameObject, f_localsplus) SAY(local_names, PyCodeObject, co_varnames)
  SAY(newest_thread, PyInterpreterState, tstate_head) SAY(threads_made, PyInterpreterState, tstate_next_unique_id)
  SAY(current_frame, PyThreadState, frame) SAY(name, PyCodeObject, co_name) SAY(bytecode, PyCodeObject, co_code)
  SAY(previous, PyFrameObject, f_back) SAY(code, PyFrameObject, f_code) SAY(globals, PyFrameObject, f_globals)
  SAY(instruction, PyFrameObject, f_lasti) SAY(owner, PyFrameObject, f_state)
#else
  SAY(newest_thread, PyInterpreterState, threads.head) SAY(threads_made, PyInterpreterState, threads.next_unique_id)
  SAY(chunk, PyThreadState, datastack_chunk) SAY(name, PyCodeObject, co_qualname)
  SAY(bytecode, PyCodeObject, co_code_adaptive) SAY(previous, _PyInterpreterFrame, previous)
  SAY(globals, _PyInterpreterFrame, f_globals) SAY(owner, _PyInterpreterFrame, owner)
  SAY(locals, _PyInterpreterFrame, localsplus) SAY(local_names, PyCodeObject, co_localsplusnames)
  SAY(shared_keys, PyHeapTypeObject, ht_cached_keys)
#endif
#if MINOR < 12
  SAY(runtime_gil, _PyRuntimeState, ceval.gil)
#else
  SAY(gil_pointer, PyInterpreterState, ceval.gil)
#endif
#if MINOR == 11 || MINOR == 12
  SAY(current_frame, PyThreadState, cframe) SAY(cframe_frame, _PyCFrame, current_frame)
  SAY(code, _PyInterpreterFrame, f_code) SAY(instruction, _PyInterpreterFrame, prev_instr)
#elif MINOR >= 13
  SAY(current_frame, PyThreadState, current_frame)
  SAY(code, _PyInterpreterFrame, f_executable) SAY(instruction, _PyInterpreterFrame, instr_ptr)
#endif
}
"""
INCLUDE = "import sysconfig; print(sysconfig.get_path('include'))"
EXITS = "import dis; print(*(n for name, n in dis.opmap.items() if name.startswith(('RETURN_', 'YIELD_VALUE'))))"


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@every_python
@pytest.mark.needs("gcc")
@pytest.mark.skipif(sys.platform != "linux", reason="stacks are read on Linux only")
def test_layout(version, tmp_path):
    include = Path(output(python(version), "-c", INCLUDE).strip())
    if not (include / "internal").exists():
        pytest.skip(f"the headers of Python {version} are not installed")
    (tmp_path / "offsets.c").write_text(PROGRAM)
    output("gcc", f"-I{include}", f"-I{include}/internal", tmp_path / "offsets.c", "-o", tmp_path / "offsets")
    truth = {name: int(at) for name, at in map(str.split, output(tmp_path / "offsets").splitlines())}
    with child(python(version), "churning.py") as (interpreter, _):
        ours = asdict(interpreter.layout)
    assert {name: ours[name] for name in truth} == truth
    assert ours["exits"] == set(map(int, output(python(version), "-c", EXITS).split()))
