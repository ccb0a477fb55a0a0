"""The executor's side: each execution's plan, the tasks that it submits, and how it ended."""

import time
import weakref
from typing import Any

from looptrace.format import UNKNOWN, Kind
from looptrace.libraries.ray.probe import attached, mark_of, overrides, plans
from looptrace.libraries.ray.probe.iterators import starting_epoch
from looptrace.probes.introspection import attributes
from looptrace.record.probe import Hook, Probe
from looptrace.record.recorder import Recorder

EXECUTION = "ray.data._internal.execution"

probe = Probe("Ray Data's executor")


class _Execution:
    def __init__(self, recorder: Recorder, executor: Any, last_step: Any) -> None:
        self.key, self.last_step = mark_of(executor._dataset_id), last_step
        self.imposed = overrides.imposed_on(recorder, last_step)
        self.executor, self.cpus = weakref.ref(executor), 0.0

    def note_cpus(self, recorder: Recorder) -> None:
        """What Ray leaves to this dataset, which it learns only after it has begun."""
        if (executor := self.executor()) and (cpus := executor._resource_manager._global_limits.cpu) > self.cpus:
            self.cpus = cpus
            recorder.note("ray-cpus", execution=self.key, cpus=min(float(cpus), 2.0**31))


@probe.around("ray.data.dataset", "Dataset._execute_dag")
def _plan(recorder: Recorder, dataset: Any, executor: Any, *_: object, **__: object) -> Hook:
    """Only an execution that feeds a loop is followed."""
    last_step, epoch = dataset._logical_plan.dag, starting_epoch(recorder)
    if epoch or overrides.is_split(last_step):
        attached(recorder).set(executor, execution := _Execution(recorder, executor, last_step))
        overrides.impose_blocks(execution.imposed, last_step)
        if epoch:
            epoch.reads(executor._dataset_id)
        elif recorder.shared.setdefault("ray_coordinator", execution.key) == execution.key:
            recorder.note("shared", name="Ray coordinator")
    yield from ()


@probe.around(f"{EXECUTION}.interfaces.physical_operator", "PhysicalOperator.set_logical_operators")
def _count_transforms(recorder: Recorder, operator: Any, *steps: Any) -> Hook:
    """Workers know a fused operator's transforms only by their order, and a step may have several."""
    if len(steps) == 1 and (transformer := attributes(operator).get("_map_transformer")):
        attached(recorder).set(steps[0], len(transformer._transform_fns))
    yield from ()


@probe.around(f"{EXECUTION}.streaming_executor", "StreamingExecutor.execute")
def _start(recorder: Recorder, executor: Any, dag: Any, *_: object, **__: object) -> Hook:
    if not (execution := attached(recorder).get(executor)):
        return
    operators, last_step = plans.operators_of(dag), execution.last_step
    execution.last_step = None  # It may hold blocks, which must be freed when they would be.
    plan = plans.describe(recorder, operators, last_step)
    overrides.impose_sizes(execution.imposed, operators, plan)
    read = overrides.only_read(last_step)
    fields = {
        "operators": plan,
        "splits": last_step.num_splits if overrides.is_split(last_step) else 1,
        "blocks": read and read.get_detected_parallelism(),
    }
    if (key := mark_of(fields)) not in (noted := recorder.shared.setdefault("ray_plans", set())):
        noted.add(key)
        recorder.note("ray-plan", key=key, **fields)
    recorder.note("ray-execution", execution=execution.key, plan=key, time=time.monotonic_ns())
    for number, operator in enumerate(operators):
        attached(recorder).set(operator, (execution, recorder.subject(name="submit a task", source=number)))
    yield from ()


@probe.around(f"{EXECUTION}.operators.map_operator", "MapOperator._submit_data_task")
def _submit(recorder: Recorder, operator: Any, gen: Any, inputs: Any, *_: object, **__: object) -> Hook:
    """The task's id is all that its worker and its executor both know."""
    if followed := attached(recorder).get(operator):
        execution, subject = followed
        execution.note_cpus(recorder)
        event = recorder.begin(
            Kind.DISPATCH, subject, execution.key, UNKNOWN, mark_of(gen._generator_ref.task_id().hex())
        )
        _result, error = yield None
        event.end(error, min(inputs.num_rows() or 0, 2**31 - 1))


@probe.around(f"{EXECUTION}.streaming_executor", "StreamingExecutor.shutdown")
def _stop(recorder: Recorder, executor: Any, *_: object, **__: object) -> Hook:
    """Ray's own totals are all that is known of workers that are not traced."""
    if (execution := attached(recorder).get(executor)) and executor._execution_started and not executor._shutdown:
        execution.note_cpus(recorder)
        metrics = (operator.metrics for operator in plans.operators_of(executor._output_node[0]))
        totals = [(each.num_task_outputs_generated, float(each.block_generation_time)) for each in metrics]
        recorder.note("ray-end", execution=execution.key, time=time.monotonic_ns(), totals=totals)
    yield from ()
