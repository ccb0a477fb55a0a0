"""Ray Data's settings, their edits and the room that they need, on constructed plans. None of this needs Ray."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from looptrace.libraries.ray.model import Model, Pool
from looptrace.libraries.ray.sizing import cpus_to_fit, room_for, with_settings


def step(name, function=None, line=1, is_sized=False):
    place = "train.py", line
    return {"name": name, "function": function, "is_sized": is_sized, "mark": 0, "place": place, "transforms": 1}


def operator(kind, *steps, least=0, **more):
    sizes = {"least": least, "limit": least or None, "cpus": 1.0, "needs_more_than_cpus": False, "setting": None}
    return {"kind": kind, "steps": list(steps), "inputs": [], "mark": 0, **sizes, **more}


def model_of(described, room=3.0, **measured):
    (described,) = with_settings([described])
    pool = Pool(stage="operator 1", operator=described, room=room, **{"block": 4.0, "blocks": 16.0} | measured)
    settings = {"concurrency": pool.width, "prefetch_batches": 1, "override_num_blocks": pool.blocks}
    return Model(settings=settings, pools=[pool], busiest=0, cpus=room)


def test_concurrency_means_the_operator_that_was_given_a_size_and_then_those_with_a_function():
    plan = [
        operator("tasks", step("list files")),
        operator("tasks", step("read")),
        operator("tasks", step("map", "decode")),
        operator("actors", step("map_batches", "Embed", is_sized=True)),
        operator("other", step("limit")),
    ]
    settings = [each["setting"] for each in with_settings(plan)]
    assert settings == [None, "concurrency_3", "concurrency_2", "concurrency", None]


def test_an_operator_has_the_room_that_other_pools_and_reservations_leave():
    alone, tasks = operator("actors", step("map", "Embed"), least=2), operator("tasks", step("map", "decode"))
    assert room_for(alone, [alone], 10) == 10
    assert room_for(tasks, [alone, tasks], 10) == 0.75 * 8


@given(st.integers(1, 1024), st.sampled_from([0.0, 0.5, 1.0, 4.0]), st.floats(0.1, 1000))
def test_cpus_are_lowered_as_far_as_is_needed_and_no_further(count, cpus, room):
    fitting = cpus_to_fit(count, cpus, room)
    assert count * fitting <= room and (fitting == cpus or count * fitting * 2 > room)


@pytest.mark.parametrize(("count", "more"), [(3, {}), (8, {"num_cpus": 0.25})])
def test_fused_tasks_are_all_edited_alike_and_the_costliest_comes_first(count, more):
    fused = operator("tasks", step("read"), step("map", "decode", 2), step("filter", "keep", 3))
    arguments = {"compute": f"ray.data.TaskPoolStrategy(size={count})", **more}
    assert model_of(fused, name="map(decode)").edits({"concurrency": count}) == [
        (arguments, "In map(decode)", ("train.py", 2)),
        ({"concurrency": count, **more}, "In the read", ("train.py", 1)),
        (arguments, "In filter(keep)", ("train.py", 3)),
    ]


def test_range_takes_no_num_cpus_so_it_becomes_an_operator_of_its_own():
    model = model_of(operator("tasks", step("range"), step("map", "decode", 2)))
    assert [edit.where for edit in model.edits({"concurrency": 8})] == ["In map(decode)"]
    fused, apart = (model.stages(model.completed({"concurrency": count}))[0] for count in (3, 8))
    assert (fused.width, apart.name, apart.width) == (3, "range", 1)


def test_actors_always_leave_a_cpu_for_a_task():
    listing, actors = operator("tasks", step("list files")), operator("actors", step("map", "Embed"), least=1)
    assert [room_for(actors, [listing, actors], cpus) for cpus in (1, 2, 8)] == [0, 1, 7]


def test_of_steps_fused_into_an_actor_only_the_class_is_given_a_size():
    fused = operator("actors", step("map", "decode", 2), step("map_batches", "Embed", 3, is_sized=True), least=1)
    assert model_of(fused).edits({"concurrency": 2}) == [
        ({"compute": "ray.data.ActorPoolStrategy(size=2)"}, "In map_batches(Embed)", ("train.py", 3))
    ]


def test_more_actors_are_not_offered_where_each_needs_a_gpu():
    model = model_of(operator("actors", step("map", "Embed"), least=1, needs_more_than_cpus=True))
    assert model.tunable(model.settings)[0].candidates == ()


def test_no_more_tasks_run_than_there_are_blocks():
    model = model_of(operator("tasks", step("map", "decode")), width=8, blocks=2.0, follows_the_source=True)
    few, more = (model.stages(model.completed({"override_num_blocks": blocks}))[0] for blocks in (2, 16))
    assert (few.width, few.shards, few.blocks.size) == (2, 2, 4.0)
    assert (more.width, more.shards, more.blocks.size) == (8, None, 0.5)
