"""Advice for a loader that a library built is in that library's own words."""

import re

import pytest
from hand_built import cost, job, rank, verdict

from looptrace.profile.evidence import Cache, Memory, ProcessRecord
from looptrace.profile.waits import START_UP
from looptrace.summary.job import summarize


def request(package="ultralytics", function="train", argument="workers", asked=2, given=0, on=None):
    return {"built_by": package, "request": locals()}


def judged(model, workers=0):
    one = rank(workers=workers, model=model)
    return one.loaders[0].model, verdict(one)


def test_ultralytics_on_a_cpu_overrides_the_users_workers():
    model, said = judged(request(on="cpu"))
    cause, best = said.findings[0], said.suggestions[0]
    assert "Ultralytics built this loader" in cause.message and "although you passed workers=2" in cause.message
    assert (
        'add_callback("on_pretrain_routine_start", lambda trainer: setattr(trainer.args, "workers", 2))' in cause.advice
    )
    assert "num_workers" not in said.sentence + cause.message + cause.advice + best.label
    assert any(model.phrases["overridden"] in each for each in best.prediction.assumptions)
    arguments, where = model.as_the_user_writes({"num_workers": 4})
    assert arguments == {"trainer.args.workers": 4} and "add_callback" in where


@pytest.mark.parametrize(
    ("model", "workers"),
    [(request(function="val", on="cpu"), 0), (request(asked=8, given=2), 2), (request("other", "fit"), 0)],
    ids=["validation on a CPU", "capped", "any library"],
)
def test_a_setting_that_the_library_would_override_is_not_offered(model, workers):
    model, said = judged(model, workers)
    cause = said.findings[0]
    assert model.phrases["overridden"] in cause.message + cause.advice and "Raise " not in cause.advice
    assert not any(each.is_setting for each in said.suggestions if each.changes.get("num_workers", 0) > workers)


@pytest.mark.parametrize(
    ("model", "where", "spelling", "has_depth"),
    [
        ({"built_by": "transformers"}, "TrainingArguments", "dataloader_num_workers", True),
        (request(given=2), "train()", "workers", False),
        (request("timm", "create_loader", "num_workers", given=2), "create_loader", "num_workers", False),
        (request("other", "make_loader", "n_workers", given=2), "make_loader()", "n_workers", True),
    ],
)
def test_advice_uses_the_librarys_spelling_and_only_settings_that_it_takes(model, where, spelling, has_depth):
    model, said = judged(model, workers=2)
    assert where in said.findings[0].advice and f"raise {spelling} from 2" in said.findings[0].advice
    assert said.suggestions[0].label.startswith(f"{spelling}=") and not model.phrases["overridden"]
    assert model.as_the_user_writes({"num_workers": 4})[0] == {spelling: 4}
    assert (model.setting("depth") is not None) == has_depth


@pytest.mark.parametrize(
    "fields",
    [
        {"epochs": 8, "stages": {"start-up": cost("startup", blocked=500)}, "waits": {START_UP: [500] + [0] * 11}},
        {"epochs": 3, "cache": Cache(name="seen", entries=64, samples=64, refills=2)},
        {"workers": 8, "step": 50},
        {"model": {"is_stream": True, "shards": 2}, "stages": {"load": cost("loading", blocked=[70, 10] * 48)}},
        {"memory": Memory(per_worker=2e9, available=1e9)},
        {"worker_records": [ProcessRecord(pid=2, label="worker 0", ran_out_of=["shm"])]},
    ],
    ids=["slow to start", "lost cache", "too many workers", "a stream", "little memory", "no shared memory"],
)
def test_nothing_that_is_said_under_a_trainer_has_torchs_spelling(fields):
    model = {"built_by": "transformers", **fields.get("model", {})}
    summary = summarize(job(rank(**{**fields, "model": model})))
    [loader] = summary["loaders"]
    said = [each[part] for each in loader["findings"] for part in ("message", "advice")]
    said = " ".join([*said, *(x["text"] for x in summary["changes"]), *(x["label"] for x in loader["suggestions"])])
    assert "dataloader_" in said
    assert not re.findall(r"\b(num_workers|persistent_workers|prefetch_factor|in_order)\b", said)


def test_a_trainer_keeps_the_loader_that_it_would_build_anew_if_that_has_persistent_workers():
    def is_offered(**model):
        return rank(model={"is_rebuilt": True, **model}).loaders[0].model.persistence is not None

    assert is_offered(built_by="transformers") and not is_offered()
