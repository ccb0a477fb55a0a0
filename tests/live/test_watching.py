import venv

import pytest
from running import looptrace, succeeded, traced, untraced

WATCH = ["--watch", "get_batch()", "--watch", "readers:Reader", "--watch", "get_bacth"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return traced("plain_functions.py", cwd=tmp_path_factory.mktemp("watched"), flags=WATCH)


def counts(run):
    loaders = sorted(run.summary["loaders"], key=lambda loader: loader["id"])
    return [(loader["name"], loader["samples"], len(loader["epochs"])) for loader in loaders if loader["samples"]]


def test_the_program_cannot_tell(run, tmp_path):
    assert run.said == untraced("plain_functions.py", cwd=tmp_path).said


def test_a_python_that_has_imported_nothing_yet_is_watched_too(tmp_path):
    venv.create(tmp_path / "bare")
    (tmp_path / "train.py").write_text("import re\ndef load(): return [1]\nfor _ in range(9): load()")
    run = succeeded(looptrace("run", "-o", "run", "--watch", "load", "bare/bin/python", "train.py", cwd=tmp_path))
    assert run.summary["loaders"][0]["batches"] == 9


def test_each_caller_of_a_function_and_each_class_is_a_loader(run):
    assert counts(run) == [
        ("get_batch (plain_functions.py:25)", 640, 1),
        ("get_batch (plain_functions.py:20)", 45, 1),
        ("Reader (plain_functions.py:27)", 24, 2),
    ]


def test_a_function_gets_its_line_and_the_price_of_workers(run):
    loader = run.summary["loaders"][0]
    assert (loader["kind"], loader["cause"], loader["hotspots"][0]["line"]) == ("watched", "too-few-workers", 13)
    assert loader["suggestions"][0]["gain"] > 2 and not loader["suggestions"][0]["is_setting"]
    assert "Moving it to workers will help" in loader["verdict"]


def test_a_name_that_is_never_found_gets_the_nearest(run):
    assert "--watch get_bacth was never found" in run.notes and "nearest names: get_batch" in run.notes


def test_a_run_with_no_loader_says_what_to_watch(tmp_path):
    assert "--watch get_batch" in traced("plain_functions.py", cwd=tmp_path).notes


def test_a_watched_object_keeps_its_interface(tmp_path):
    run = untraced("watching.py", cwd=tmp_path)
    assert run.said == {
        "is_itself_when_off": True,
        "interface": [5, 5, True, 5],
        "has_no_more": [False] * 3,
        "generator": [True, 3, 6, None],
    }
    assert [(name.split()[0], *rest) for name, *rest in counts(run)] == [("Sized", 20, 2), ("generate", 21, 1)]
