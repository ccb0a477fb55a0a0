"""For a DataLoader that a library builds: where its user gives each setting, and under what name."""

from typing import NamedTuple

from msgspec import Struct

from looptrace.plugins import Setting


class Request(Struct):
    """The user's call into the library, as `probe/requests.py` describes it."""

    package: str
    function: str
    argument: str
    asked: int | None
    given: int
    on: str | None = None


class Builder(NamedTuple):
    where: str
    spellings: dict[str, str]
    """Of the settings that it passes on to the DataLoader."""
    override: str = ""
    """A sentence, if it gave the loader fewer workers than were asked for."""
    remedy: str | None = None
    """What to do about that."""
    is_fixed: bool = False
    """Nothing that the user can pass gives it more workers."""
    own_phrases: tuple[tuple[str, str], ...] = ()
    """For advice on the DataLoader's other arguments, which it takes under other names."""
    keeps_a_persistent_loader: bool = False
    """It builds a loader anew for each pass, as for evaluation, only if that has no persistent workers."""

    def offered(self, settings: list[Setting]) -> list[Setting]:
        """Only those that the user can give it, under its names for them."""
        passed_on = (setting for setting in settings if setting.name in self.spellings)
        return [
            x._replace(spelling=self.spellings[x.name], needs_code=x.needs_code or self.is_fixed) for x in passed_on
        ]

    @property
    def phrases(self) -> dict[str, str]:
        return dict(self.own_phrases) | self._on_workers

    @property
    def _on_workers(self) -> dict[str, str]:
        workers = self.spellings["num_workers"]
        if self.remedy:
            no_workers = f"{self.override} So loading and the step take turns in one thread"
            return {"overridden": self.override, "no workers": no_workers, "raise": self.remedy}
        return {
            "no workers": f"With {workers}=0, loading and the step take turns in one thread",
            "raise": f"{self.where}, raise {workers} from {{count}}. Each worker costs memory.",
        }


_SETTINGS = ("num_workers", "prefetch_factor", "persistent_workers", "in_order")
_TRAINER = Builder(
    "In the Trainer's TrainingArguments",
    {name: f"dataloader_{name}" for name in _SETTINGS},
    own_phrases=(
        ("collate", "data_collator"),
        ("fork", "dataloader_multiprocessing_context='fork'"),
        ("larger batches", "Raise per_device_train_batch_size (for evaluation, per_device_eval_batch_size)"),
        ("pin less", "Pin less: return uint8 and convert on the GPU, or try dataloader_pin_memory=False."),
        ("rebuilt", "The Trainer builds this DataLoader anew each time, so run it less often, or with fewer workers."),
    ),
    keeps_a_persistent_loader=True,
)
_BY_PACKAGE = {
    **dict.fromkeys(("transformers", "trl", "sentence_transformers"), _TRAINER),
    # Its state supposes that batches come from the workers in turn, so it must stay in order.
    "litdata": Builder(
        "In the arguments of StreamingDataLoader()",
        {name: name for name in _SETTINGS if name != "in_order"},
        own_phrases=(("use processes", "Give StreamingDataLoader backend='process'"),),
    ),
    "timm": Builder(
        "In create_loader (--workers, in timm's scripts)",
        {name: name for name in ("num_workers", "persistent_workers")},
    ),
    "ultralytics": Builder(
        "In the arguments of train()", {"num_workers": "workers"}, own_phrases=(("larger batches", "Raise batch"),)
    ),
}
_OF_THE_TRAINER = "trainer.args.workers"
_CALLBACK = 'model.add_callback("on_pretrain_routine_start", {})'
_DEVICES = {"cpu": "a CPU", "mps": "an Apple GPU"}


def builder_of(package: str | None, request: Request | None) -> Builder | None:
    """`package` is that of the hook that built the loader, if one did."""
    known = _BY_PACKAGE.get(package or (request.package if request else ""))
    if request is None:
        return known
    where = f"In the arguments of {request.function}()"
    if request.argument == _OF_THE_TRAINER:
        where = "After making the trainer, and before its loaders are built"
    # Of another library, only the argument for workers was seen. Its other arguments are usually the DataLoader's.
    others = known.spellings if known else {name: name for name in _SETTINGS}
    builder = Builder(where, others | {"num_workers": request.argument}, own_phrases=known.own_phrases if known else ())
    if request.on:
        return _without_workers(builder, request)
    if request.asked is None or request.given >= request.asked:
        return known if known and package == "timm" else builder
    override = (
        f"{request.package} built this loader with num_workers={request.given}, although {request.function}() was "
        f"given {request.argument}={request.asked}."
    )
    remedy = f"Raising {request.argument} may change nothing: see what limits it in {request.package}."
    if request.package == "ultralytics":
        remedy = "It allows no more workers than there are batches, or cores for each GPU: get the job more cores."
    return builder._replace(
        override=override, remedy=f"{override} {remedy}" if request.given else remedy, is_fixed=True
    )


def _without_workers(builder: Builder, request: Request) -> Builder:
    """Ultralytics' trainer zeroes the setting as it is made, and runs its first callback just afterwards."""
    passed = f"although you passed workers={request.asked}" if request.asked else "whatever you pass"
    override = f"Ultralytics built this loader, and on {_DEVICES.get(request.on or '')} it sets workers to 0, {passed}."
    if request.function != "train":
        remedy = f"No argument of {request.function}() undoes that, so make samples cheaper to load."
        return builder._replace(override=override, remedy=remedy, is_fixed=True)
    if request.argument == _OF_THE_TRAINER:
        return builder._replace(override=override, remedy=f"{builder.where}, set {_OF_THE_TRAINER} = 2.")
    callback = _CALLBACK.format(f'lambda trainer: setattr(trainer.args, "workers", {request.asked or 2})')
    return builder._replace(
        where=f"In a function f(trainer) that you add before train() with {_CALLBACK.format('f')}",
        spellings={"num_workers": _OF_THE_TRAINER},
        override=override,
        remedy=f"Set it again after that, by adding this before train(): {callback}",
    )
