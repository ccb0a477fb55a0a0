"""Trains on PyDatasets with each kind of worker, and prints which batches the model got and who had loaded them.

The arguments name the cases to run. The model's step sleeps, as if it ran on a GPU.
"""

import json
import multiprocessing
import os
import sys
import threading
import time

import keras
import numpy as np

BATCHES, ROWS = 30, 8


class Slices(keras.utils.PyDataset):
    """Each batch holds its own index, and the id of the thread that loaded it."""

    def __len__(self):
        return BATCHES

    def __getitem__(self, index):
        self.work()
        return np.tile(np.float32([index, threading.get_native_id()]), (ROWS, 1)), np.full(ROWS, index % 2, "float32")

    def work(self):
        time.sleep(0.04)  # reads


class Alone(Slices):
    pass


class Threads(Slices):
    pass


class Processes(Slices):
    pass


class Held(Slices):
    def work(self):
        end = time.thread_time() + 0.03
        while time.thread_time() < end:  # computes
            sum(range(2000))  # computes


class Fixed(Slices):
    def __init__(self):
        super().__init__()  # settings


class Endless(Slices):
    num_batches = None


class Pictures(keras.utils.PyDataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        noise = np.random.normal(size=(ROWS, 2))
        return np.float32(index + noise) * float(os.environ.get("SCALE", 1)), np.zeros(ROWS, "float32")


class Broken(Slices):
    def __getitem__(self, index):
        if index == 5:
            raise KeyError("no such scan")
        return super().__getitem__(index)


class Step(keras.callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.losses = []

    def on_train_batch_end(self, batch, logs):
        self.losses.append(round(float(logs["loss"]), 4))
        time.sleep(0.005)


def tell(**values):
    os.write(1, json.dumps(values).encode() + b"\n")


def fit(name, dataset, **options):
    model.fit(dataset, verbose=0, callbacks=[step := Step()], **{"epochs": 2, **options})
    tell(**{name: step.losses})


def alone():
    dataset = Alone()  # alone
    fit("alone", dataset, validation_data=Alone(), validation_steps=4)


def threads():
    dataset = Threads(workers=2)  # threads
    fit("threads", dataset)


def processes():
    fit("processes", Processes(workers=2, use_multiprocessing=True, max_queue_size=4))


def predict():
    loaded = keras.Sequential([keras.Input((2,)), keras.layers.Identity()]).predict(Slices(workers=3), verbose=0)
    tell(indices=loaded[::ROWS, 0].tolist())
    print(json.dumps({"loaded_by": loaded[::ROWS, 1].tolist()}), file=sys.stderr)


def held():
    fit("held", Held(workers=2), epochs=3)


def fixed():
    fit("fixed", Fixed(), epochs=1)


def endless():
    fit("endless", Endless(workers=2), steps_per_epoch=12, shuffle=False)


def broken():
    try:
        fit("broken", Broken(), shuffle=False)
    except Exception as error:
        tell(raised=type(error).__name__)


def pictures():
    fit("pictures", Pictures(), epochs=1)


def spawned():
    multiprocessing.set_start_method("spawn")
    fit("spawned", Processes(workers=1, use_multiprocessing=True), epochs=1)


def for_ever():
    Slices.__len__ = lambda _: int(os.environ.get("BATCHES", 3000))
    options = json.loads(os.environ["OPTIONS"])
    announce = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: batch == 3 and tell(running=True))
    model.fit(Slices(**options), epochs=1000, verbose=0, callbacks=[Step(), announce])  # for ever


def in_a_graph():
    model.compile("sgd", "mse", steps_per_execution=2)
    fit("in_a_graph", Fixed(), epochs=1)


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x[:, :1] / 30), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    for case in sys.argv[1:]:
        globals()[case]()
