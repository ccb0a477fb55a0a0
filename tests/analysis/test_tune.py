"""`looptrace tune`: its choices on constructed runs, and the command on real ones."""

import json
import signal
import subprocess

import psutil
import pytest
from commands import SCRIPTS, flat, looptrace
from constructed import run_of, steady
from profiles import summarized
from published import conforming
from running import LOOPTRACE, eventually

from looptrace.experiments.trial import Trial
from looptrace.experiments.tuning import Attempt, Tuner

NAME, SCRIPT = "Items (train.py:7)", SCRIPTS / "to_tune.py"


def trial(folder, workers, **costs):
    costs = {"blocked": steady(10), "step": steady(7), "batches": 200, **costs}
    saved = run_of(folder / str(len(list(folder.iterdir()))), workers=workers, **costs).save()
    return Trial({}, saved, summarized(saved)["loaders"], None)


def tuner_after(first):
    (tuner := Tuner(most_runs=5)).add(first)
    return tuner


def tuned(folder, own, later=lambda number: {}, runs=5, **costs):
    """`later` gives what is different in each run after the first."""
    tuner = tuner_after(trial(folder, own, **costs))
    while (plan := tuner.next_plan(runs - len(tuner.attempts))) is not None:
        workers = plan[NAME]["num_workers"] if plan else own
        tuner.attempts.append(
            Attempt(plan, trial(folder, **{"workers": workers, **costs, **later(len(tuner.attempts))}))
        )
    return tuner


def test_it_reaches_the_top_in_one_trial_and_says_what_to_edit(tmp_path):
    result = conforming("tune", tuned(tmp_path, 1).conclusion())
    assert [bool(run["settings"]) for run in result["runs"]] == [False, True, False]
    assert result["is_measured"] and result["gain"] == pytest.approx(40 / 7, rel=0.1)
    [edit] = result["edits"]
    assert (edit["file"], edit["line"], edit["arguments"]) == ("train.py", 7, {"num_workers": 6})
    assert result["memory_bytes"]["after"] > result["memory_bytes"]["before"]


def test_a_limit_that_the_first_run_hid_is_measured_and_not_promised(tmp_path):
    tuner = tuned(tmp_path, 1, served_at_once=2)
    assert len(tuner.attempts) <= 5 and tuner.conclusion()["gain"] == pytest.approx(2, rel=0.05)


def test_of_settings_that_tie_it_takes_the_cheapest(tmp_path):
    tuner = tuner_after(trial(tmp_path, 1))
    tuner.attempts += [Attempt({NAME: {"num_workers": n}}, trial(tmp_path, n)) for n in (12, 6, 8)]
    assert tuner.best.plan == {NAME: {"num_workers": 6}}


def test_where_the_replay_offers_nothing_but_the_loop_waits_it_guesses_once(tmp_path):
    first = trial(tmp_path, 2, blocked=lambda index: 300 if index % 200 == 37 else 0.5)
    first.loaders[0]["suggestions"].clear()
    tuner = tuner_after(first)
    guess = tuner.next_plan(3)
    assert guess == {NAME: {"num_workers": 4, "prefetch_factor": 8}}
    same = trial(
        tmp_path, 4, prefetch=8, step=steady(4 * 1000 / first.loaders[0]["samples_per_second"]), blocked=steady(1)
    )
    tuner.attempts.append(Attempt(guess, same))
    assert tuner.next_plan(2) == {} and tuner.conclusion()["edits"] == []


def test_it_goes_further_than_the_replay_while_a_change_pays_and_the_loop_still_waits(tmp_path):
    first, second = trial(tmp_path, 1), trial(tmp_path, 2)
    for each in (first, second):
        each.loaders[0]["suggestions"].clear()
    tuner = tuner_after(first)
    assert tuner.next_plan(3) is None
    tuner.attempts.append(Attempt({NAME: {"num_workers": 2}}, second))
    assert tuner.next_plan(2)[NAME]["num_workers"] == 4


@pytest.mark.parametrize("costs", [{"blocked": steady(0.1)}, {"cpu": 10, "cores": 2, "blocked": steady(0)}])
def test_it_does_not_guess_where_the_loader_keeps_up_or_the_cores_are_full(tmp_path, costs):
    assert tuner_after(trial(tmp_path, 2, **costs)).next_plan(3) is None


def test_a_faster_run_that_changed_the_data_is_not_offered(tmp_path):
    tuner, faster = tuner_after(trial(tmp_path, 1)), trial(tmp_path, 6)
    faster.loaders[0]["findings"].append({"id": "stale-worker-state", "changes_data": True})
    tuner.attempts.append(Attempt({NAME: {"num_workers": 6}}, faster))
    result = tuner.conclusion()
    assert result["edits"] == [] and "changes the data" in result["runs"][1]["error"]


def test_a_cache_that_the_first_run_filled_is_no_gain(tmp_path):
    result = tuned(tmp_path, 1, later=lambda _: {"blocked": steady(0.1)}).conclusion()
    assert result["edits"] == [] and result["gain"] == 1 and result["is_measured"]
    assert [bool(run["settings"]) for run in result["runs"]] == [False, True, False, True, False]


def test_with_no_runs_left_to_settle_that_it_says_so(tmp_path):
    result = tuned(tmp_path, 1, later=lambda _: {"blocked": steady(0.1)}, runs=3).conclusion()
    assert result["edits"] == [] and not result["is_measured"] and "fills a cache" in result["doubt"]


def test_a_gain_is_what_is_left_against_the_faster_of_the_scripts_own_runs(tmp_path):
    result = tuned(tmp_path, 1, later=lambda _: {"blocked": steady(5)}, runs=3).conclusion()
    assert result["gain"] == pytest.approx(20 / 7, rel=0.1) and "fills a cache" in result["doubt"]


def test_a_machine_that_slows_down_adds_nothing_to_a_gain(tmp_path):
    result = tuned(
        tmp_path, 1, later=lambda number: {"blocked": steady(30)} if number == 2 else {}, runs=3
    ).conclusion()
    assert result["gain"] == pytest.approx(40 / 7, rel=0.1)


@pytest.mark.parametrize(
    ("later", "why"),
    [
        ({"batches": 20}, "delivered 80 samples, against 800"),
        ({"batches": 1200}, "4,800 samples"),
        ({"workers": 1}, "had no effect"),
    ],
)
def test_a_trial_counts_only_if_it_did_the_same_work_with_the_setting(tmp_path, later, why):
    result = tuned(tmp_path, 1, later=lambda _: later).conclusion()
    assert result["edits"] == [] and not result["is_measured"] and why in result["doubt"]


def test_a_gain_is_not_given_until_the_scripts_own_settings_have_run_again(tmp_path):
    tuner = tuner_after(trial(tmp_path, 1))
    tuner.attempts.append(Attempt({NAME: {"num_workers": 6}}, trial(tmp_path, 6)))
    result = tuner.conclusion()
    assert result["edits"] and result["gain"] is None and "were not measured again" in result["doubt"]


@pytest.mark.needs("torch")
@pytest.mark.parametrize(("case", "is_offered"), [("whole-stream", False), ("sharded-stream", True)])
def test_workers_are_offered_to_a_stream_only_if_it_shards(tmp_path, case, is_offered):
    result = json.loads(looptrace("tune", "--json", "--max-runs", "3", SCRIPT, case, cwd=tmp_path).stdout)
    assert bool(result["settings"]) == is_offered and len(result["runs"]) == (3 if is_offered else 1)


@pytest.mark.needs("torch")
def test_a_setting_that_changes_the_samples_is_not_offered(tmp_path):
    result = json.loads(looptrace("tune", "--json", "--max-runs", "3", SCRIPT, "labels-by-worker", cwd=tmp_path).stdout)
    assert result["edits"] == [] and "changes the data" in result["doubt"] and result["is_measured"]


@pytest.mark.needs("torch")
def test_a_job_that_differs_from_itself_is_tuned_with_a_warning(tmp_path):
    result = json.loads(looptrace("tune", "--json", "--max-runs", "3", SCRIPT, "unseeded", cwd=tmp_path).stdout)
    assert conforming("tune", result)["edits"] and result["data"]["result"] == "unknown"


@pytest.mark.needs("torch")
def test_a_job_that_resumes_is_not_told_that_no_setting_helps(tmp_path):
    done = looptrace("tune", SCRIPT, "resumes", cwd=tmp_path)
    assert done.returncode == 1 and "could not be measured" in done.stdout and "resumes from" in flat(done.stdout)


@pytest.mark.needs("torch")
def test_a_real_job_is_tuned_and_not_edited(tmp_path):
    before = SCRIPT.read_bytes()
    done = looptrace("tune", "--max-runs", "3", SCRIPT, "slow", cwd=tmp_path)
    assert done.returncode == 0 and "will happen each time" in done.stderr and "[2/3] num_workers=" in done.stderr
    assert f"Edit {SCRIPT}:" in done.stdout and "), measured in 3 runs" in flat(done.stdout)
    assert "The data is the same" in flat(done.stdout) and SCRIPT.read_bytes() == before


@pytest.mark.needs("torch")
def test_when_no_setting_helps_it_says_so_after_one_run(tmp_path):
    done = looptrace("tune", SCRIPT, "keeps-up", cwd=tmp_path)
    assert "No setting helps" in done.stdout and len((tmp_path / "runs.txt").read_text().split()) == 1


@pytest.mark.needs("torch")
def test_a_trial_that_crashes_is_a_result(tmp_path):
    done = looptrace("tune", "--json", "--max-runs", "2", SCRIPT, "crashes", cwd=tmp_path)
    result = json.loads(done.stdout)
    assert done.returncode == 0 and result["settings"] == {} and "(MemoryError)" in result["runs"][1]["error"]
    assert "one was enough" in done.stderr


@pytest.mark.needs("torch")
def test_ctrl_c_gives_the_best_so_far_and_ends_the_trial(tmp_path):
    command = [*LOOPTRACE, "tune", "--json", SCRIPT, "hangs"]
    tuning = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE)
    eventually((tmp_path / "hanging").exists)
    job = psutil.Process(tuning.pid).children(recursive=True)
    tuning.send_signal(signal.SIGINT)
    assert json.loads(tuning.communicate()[0])["gain"] == 1 and tuning.returncode == 130
    eventually(lambda: not any(each.is_running() and each.status() != "zombie" for each in job))


@pytest.mark.parametrize("first", ["", "next(iter(looptrace.watch([[1]])))"])
def test_a_job_that_gets_no_further_is_ended(tmp_path, first):
    (script := tmp_path / "hang.py").write_text(f"import looptrace, time\n{first}\ntime.sleep(600)")
    done = looptrace("tune", "--stop-after", "100batches", "--give-up-after", "1s", script, cwd=tmp_path)
    assert done.returncode == 2 and "had made no progress for 1.0 s" in done.stderr


@pytest.mark.needs("torch")
def test_a_job_that_fails_as_it_is_cannot_be_tuned(tmp_path):
    done = looptrace("tune", SCRIPT, "broken", cwd=tmp_path)
    assert done.returncode == 2 and "exit status 3" in done.stderr
