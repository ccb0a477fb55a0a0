"""Reading a container's limits, from trees laid out as each version of cgroups has them; and sampling many threads."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from looptrace.observe.cgroups import Cgroups
from looptrace.observe.sampler import in_turn

VERSION_2 = {
    "membership": "0::/pod/container",
    "pod/cpu.max": "3200000 100000",
    "pod/cpu.stat": "usage_usec 5000\nthrottled_usec 7",
    "pod/memory.max": "1000",
    "pod/memory.current": "900",
    "pod/memory.stat": "anon 600\nactive_file 100\ninactive_file 200",
    "pod/container/cpu.max": "max 100000",
    "pod/container/cpu.stat": "usage_usec 1\nthrottled_usec 0",
    "pod/container/memory.max": "max",
}
VERSION_1 = {
    "membership": "4:memory:/pod/container\n2:cpuacct:/pod/container\n1:cpu:/pod/container",
    "cpu/pod/cpu.cfs_quota_us": "3200000",
    "cpu/pod/cpu.cfs_period_us": "100000",
    "cpu/pod/cpu.stat": "nr_periods 3\nthrottled_time 7000",
    "cpu/pod/container/cpu.cfs_quota_us": "-1",
    "cpu/pod/container/cpu.cfs_period_us": "100000",
    "cpuacct/pod/cpuacct.usage": "5000000",
    "memory/pod/memory.limit_in_bytes": "1000",
    "memory/pod/memory.usage_in_bytes": "900",
    "memory/pod/memory.stat": "active_file 0\ntotal_active_file 100\ntotal_inactive_file 200",
    "memory/pod/container/memory.limit_in_bytes": "9223372036854771712",
}


def together(folder, top="pod"):
    """Version 1 with both controllers of the CPU in one folder, at the top of which is the group `top`."""
    names = {
        name: re.sub("^cpu(acct)?/" + ("pod" if top else ""), folder + "/" * (not top), name) for name in VERSION_1
    }
    files = {names[name]: text for name, text in VERSION_1.items()}
    return files | {"membership": "4:memory:/pod/container\n1:cpu,cpuacct:/pod/container\n0::/"}


def mount(place, options, root="/", kind="cgroup"):
    return f"37 36 0:33 {root} HERE/{place} rw,relatime shared:9 - {kind} cgroup {options}\n"


MEMORY = mount("memory", "rw,memory") + mount("", "rw", kind="tmpfs")
LAYOUTS = {
    "version 2": (VERSION_2, mount("", "rw,nsdelegate", kind="cgroup2")),
    "apart": (VERSION_1, MEMORY + mount("cpu", "rw,cpu") + mount("cpuacct", "rw,cpuacct") + mount("x", "rw,cpuset")),
    "together": (together("cpu,cpuacct", ""), MEMORY + mount("cpu,cpuacct", "rw,cpu,cpuacct")),
    "in the other order": (together("cpuacct,cpu", ""), MEMORY + mount("cpuacct,cpu", "rw,cpu,cpuacct")),
    "anywhere": (together("the cpus", ""), MEMORY + mount("the\\040cpus", "rw,cpuacct,cpu")),
    "only the pod": (together("cpuacct,cpu"), MEMORY + mount("cpuacct,cpu", "rw,cpu,cpuacct", root="/pod")),
    "under another name": (together("cpu"), MEMORY + mount("cpu", "rw,cpu,cpuacct", root="/sandbox")),
}


def cgroups_in(folder, files, mounts):
    for name, text in (files | {"mounts": mounts.replace("HERE", str(folder))}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return Cgroups(folder / "mounts", folder / "membership")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_use_that_is_read_is_of_the_group_that_has_the_limit(tmp_path, layout):
    cgroups = cgroups_in(tmp_path, *LAYOUTS[layout])
    assert (cgroups.cpu_quota, cgroups.cpu_times()) == (32, (5_000_000, 7000))
    assert (cgroups.memory_limit, cgroups.memory_left()) == (1000, 400)


def test_a_process_outside_our_container_is_not_given_our_limits(tmp_path):
    files = {"membership": "0::/../other", "cpu.max": "200000 100000"}
    assert cgroups_in(tmp_path, files, mount("", "rw", kind="cgroup2")).cpu_quota is None


@given(st.integers(1, 3000), st.integers(2, 200))
def test_a_visit_reads_a_bounded_number_of_threads_and_misses_none_for_long(count, most):
    visits = [in_turn(list(range(count)), most, visit) for visit in range(count // (most - 1) + 1)]
    assert all(len(set(tids)) == len(tids) <= most and tids[0] == 0 for tids in visits)
    assert {tid for tids in visits for tid in tids} == set(range(count))
