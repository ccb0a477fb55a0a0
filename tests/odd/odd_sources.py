"""Things of every kind that can be watched, and what a program might do with them besides loading."""

import asyncio
import copy
import functools
import inspect
import pickle
import traceback
import warnings

import cloudpickle
import dill


def function(size=2, /, *more, scale=1, **options):
    """Its documentation."""
    function.calls += 1
    if size < 0:
        warnings.warn("a negative size", UserWarning, stacklevel=2)
        raise ValueError(size)
    return [scale] * size, more, options


function.calls = 0
ALIASES = {"function": function}


def generator(size=2):
    try:
        received = yield [size]
        yield [received]
    except KeyError:
        yield ["caught"]
    return "finished"


async def coroutine(size=2):
    await asyncio.sleep(0)
    return [size]


async def asynchronous_generator(size=2):
    yield [size]


@functools.lru_cache
def cached(size=2):
    return [size]


def _closure():
    count = 0

    def counting(size=2):
        nonlocal count
        count += size
        return [count]

    return counting


class Sampler:
    step = 0

    def __call__(self, size=2):
        self.step += 1
        return [self.step] * size

    def draw(self, size=2):
        return self(size)

    def state_dict(self):
        return {"step": self.step}

    def __eq__(self, other):
        return type(other) is type(self) and self.step == other.step

    def __repr__(self):
        return f"Sampler({self.step})"


class Slotted:
    __slots__ = ("step",)

    def __call__(self, size=2):
        return [size]


class Reader:
    def __iter__(self):
        yield from ([1], [2])


class Counter:
    def __init__(self, left=2):
        self.left = left

    def __iter__(self):
        return self

    def __next__(self):
        if self.left <= 0:
            raise StopIteration
        self.left -= 1
        return [self.left]


class Rows(list):
    pass


closure, partial, sampler, slotted = _closure(), functools.partial(function, 1), Sampler(), Slotted()
method, reader, rows, table, iterator = Sampler().draw, Reader(), Rows([[1], [2]]), {"a": 1}, generator()
NAMES = ["function", "generator", "coroutine", "asynchronous_generator", "cached", "closure", "partial", "sampler"]
NAMES += ["slotted", "method", "Reader", "reader", "Counter", "Rows", "rows", "table", "iterator"]


def loaded(source, *arguments):
    result = source(*arguments) if callable(source) else source
    if inspect.iscoroutine(result):
        return asyncio.run(result)
    if inspect.isasyncgen(result):
        return asyncio.run(_first(result))
    return list(result)


async def _first(batches):
    return [batch async for batch in batches]


def _conversation(source):
    batches = source() if callable(source) else source
    said = [next(batches), batches.send("sent"), batches.throw(KeyError()), inspect.getgeneratorstate(batches)]
    return said, next(batches)


def _assigned(source):
    source.step = 5
    return source.step, loaded(source)


def _failure(source):
    try:
        loaded(source, -1)
    except ValueError:
        return traceback.format_exc()


_KINDS = inspect.isfunction, inspect.ismethod, inspect.isclass, inspect.isgeneratorfunction, inspect.isgenerator
_KINDS += inspect.iscoroutinefunction, inspect.isasyncgenfunction, callable
USES = {
    "load": loaded,
    "too many arguments": lambda source: source(*range(9), other=1),
    "failure": _failure,
    "kind": lambda source: [is_one(source) for is_one in _KINDS],
    "class": lambda source: (source.__class__, isinstance(source, Sampler | list | dict)),
    "names": lambda source: [
        getattr(source, name, None) for name in ("__name__", "__qualname__", "__module__", "__doc__")
    ],
    "signature": lambda source: (inspect.signature(source), inspect.getfullargspec(source)),
    "source": inspect.getsource,
    "repr": repr,
    "state": lambda source: source.state_dict(),
    "cache": lambda source: (source.cache_info(), source.cache_clear()),
    "assign": _assigned,
    "calls": lambda source: source.calls,
    "alias": lambda source: (source is ALIASES["function"], len(pickle.dumps(ALIASES))),
    "equal": lambda source: (source == source, source == copy.copy(source), source != 1),
    "hash": lambda source: {source: 1}[source],
    "operators": lambda source: (len(source), source + source, [*reversed(source)], 1 in source),
    "conversation": _conversation,
    "as a method": lambda source: type("Owner", (), {"load": source})().load.__class__,
    **{
        each.__name__: lambda source, each=each: loaded(each.loads(each.dumps(source)))
        for each in (pickle, cloudpickle, dill)
    },
    **{each.__name__: lambda source, each=each: loaded(each(source)) for each in (copy.copy, copy.deepcopy)},
}


def use(source, names):
    for name in names:
        try:
            print(name, USES[name](source))
        except Exception as error:
            print(name, type(error).__name__)
