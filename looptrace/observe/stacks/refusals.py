"""Tells the user why stacks could not be read, and how to allow it."""

from looptrace.observe.procfs import read_once
from looptrace.observe.stacks.layouts import Unsupported

NO_PROC = "No Python stacks were read, so no line is named: they are read through /proc, which only Linux has."
_ALLOW = {
    b"1": "Start the job with `looptrace run`, or run `sudo sysctl kernel.yama.ptrace_scope=0`.",
    b"2": "Run `sudo sysctl kernel.yama.ptrace_scope=1`, or give looptrace CAP_SYS_PTRACE.",
    b"3": "kernel.yama.ptrace_scope is 3, which only a reboot with a lower value undoes.",
}
_OTHERWISE = "Run looptrace as the job's user and leave the job dumpable; in a container, add `--cap-add SYS_PTRACE`."


def explain(failure: Exception, has_read_some: bool) -> str:
    lack = "Some processes' Python stacks were not read" if has_read_some else "No Python stacks were read"
    if isinstance(failure, PermissionError):
        remedy = _ALLOW.get(read_once("/proc/sys/kernel/yama/ptrace_scope").strip(), _OTHERWISE)
        return f"{lack}, because the system does not let looptrace read the job's memory. {remedy}"
    python = failure if isinstance(failure, Unsupported) else "this build of Python"
    return (
        f"{lack}, because looptrace cannot read those of {python}. It reads the usual builds of CPython 3.10 to 3.14."
    )
