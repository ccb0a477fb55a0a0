"""Each of scripts/odd.py's programs does the same traced and untraced."""

import re

import pytest
from running import looptrace, traced, untraced

pytestmark = pytest.mark.needs("torch")


def alike(case, cwd, flags=()):
    plain, run = untraced("odd.py", case, cwd=cwd), traced("odd.py", case, cwd=cwd, flags=flags)
    assert run.stdout == plain.stdout
    said = re.sub(r"^looptrace: .*\.\.\.\n", "", run.stderr, flags=re.MULTILINE)  # progress, on a slow machine
    assert said.startswith(plain.stderr + "\nodd.py"), "the job's own warnings, and then the verdict"
    return run


def test_a_patched_subset_gives_the_programs_own_batches(tmp_path):
    assert len(alike("subsets", tmp_path).summary["loaders"]) == 4


def test_a_traceback_through_nested_subsets_shows_each(tmp_path):
    run = alike("nested", tmp_path)
    assert run.stdout.count("in __getitems__") == 3 and run.capture.samples["unfinished"].to_list() == [False, True]


def test_a_setting_may_be_anything_that_torch_takes(tmp_path):
    first, second = sorted(alike("settings", tmp_path).summary["loaders"], key=lambda loader: loader["samples"])
    assert first["settings"]["pin_memory"] is True and second["settings"]["persistent_workers"] is True
    assert (second["settings"]["num_workers"], second["samples"]) == (1, 6)


@pytest.mark.parametrize("flags", [(), ("--no-native",)])
def test_many_threads_do_not_run_the_job_out_of_descriptors(tmp_path, flags):
    assert alike("threads", tmp_path, flags).stdout == "540\n"


@pytest.mark.parametrize("flags", [(), ("--no-native",)])
def test_compiled_code_has_the_same_graphs_and_warnings(tmp_path, flags):
    assert sorted(loader["samples"] for loader in alike("compiled", tmp_path, flags).summary["loaders"]) == [8, 16, 16]


@pytest.mark.needs("torchdata")
@pytest.mark.parametrize("flags", [(), ("--no-native",)])
def test_a_loop_over_nodes_compiles_as_it_did_and_is_recorded_where_it_does_not(tmp_path, flags):
    assert [loader["batches"] for loader in alike("compiled_nodes", tmp_path, flags).summary["loaders"]] == [5]


@pytest.mark.needs("torchdata")
@pytest.mark.parametrize("flags", [(), ("--no-native",)])
def test_the_programs_callables_can_be_read_changed_copied_and_pickled_where_a_loader_keeps_them(tmp_path, flags):
    assert alike("callables", tmp_path, flags).stdout.count("True [12, 12] 12 {'calls': 12}") == 4


def test_many_loaders_from_one_line_are_one_unless_they_run_together(tmp_path):
    samples = sorted(loader["samples"] for loader in alike("clients", tmp_path).summary["loaders"])
    assert samples == [8] * 10 + [8000]
    stopped = traced("odd.py", "clients", cwd=tmp_path, flags=["--stop-after", "205batches"])
    assert [loader["batches"] for loader in stopped.summary["loaders"]] == [205]


@pytest.mark.parametrize(("name", "first_line"), [("job.sh", ""), ("job", "#!/usr/bin/env sh")])
def test_a_shell_script_is_run_by_its_shell_and_a_lost_pythonpath_is_named(tmp_path, name, first_line):
    (tmp_path / name).write_text(f'{first_line}\nexport PYTHONPATH=$PWD\necho "ran $1"\n')
    run = looptrace("run", "-o", "run", name, "well", cwd=tmp_path)
    assert run.stdout == "ran well\n" and "PYTHONPATH" in run.notes


@pytest.mark.parametrize(
    ("typed", "meant"), [("train.py -n 3", "run train.py -n 3"), ("sh train.py", "run -- sh train.py")]
)
def test_leaving_out_run_gets_the_line_to_type(tmp_path, typed, meant):
    (tmp_path / "train.py").touch()
    done = looptrace(*typed.split(), cwd=tmp_path)
    assert done.status == 2 and done.stderr.rstrip().endswith(f"looptrace {meant}")
