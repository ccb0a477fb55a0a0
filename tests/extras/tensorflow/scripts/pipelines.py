"""Iterates tf.data pipelines in each way, and prints a sum of what each gave. The arguments name the cases to run."""

import json
import os
import sys
import time

import numpy as np
import tensorflow as tf

Dataset = tf.data.Dataset


def read(index):
    time.sleep(0.004)  # reads
    return np.full(3, index, "float32")


def count_up(index):
    end = time.thread_time() + 0.002
    while time.thread_time() < end:  # computes
        sum(range(500))  # computes
    return tf.fill([3], tf.cast(index, tf.float32))


def records():
    for index in range(300):
        time.sleep(0.004)  # yields
        yield np.full(3, index, "float32")


def load(index):
    return tf.ensure_shape(tf.numpy_function(read, [index], tf.float32), [3])


def double(row):
    return 2 * row


def decode(path):
    image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
    return tf.image.resize(image, (32, 32), antialias=True)


def is_even(row):
    return row[0] % 2 == 0


def train(name, batches, epochs=1, milliseconds=5):
    total = waited = 0.0
    for _ in range(epochs):
        asked = time.monotonic()
        for batch in batches():
            waited += time.monotonic() - asked
            total = 0.9 * total + float(np.mean(batch))
            time.sleep(milliseconds / 1000)
            asked = time.monotonic()
    os.write(1, json.dumps({name: round(total, 3)}).encode() + b"\n")
    print(json.dumps({name: waited}), file=sys.stderr)


def without_autotuning(dataset):
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


def callback():
    dataset = Dataset.range(300)  # callback
    dataset = dataset.map(load)  # map
    dataset = dataset.batch(8)
    train("callback", dataset.__iter__, epochs=2)


def native():
    noise = np.random.default_rng(0).integers(0, 255, (320, 320, 3), "uint8")
    tf.io.write_file("noise.jpg", tf.io.encode_jpeg(noise))
    dataset = Dataset.from_tensor_slices(["noise.jpg"] * 480)  # native
    dataset = dataset.shuffle(50, seed=0)
    dataset = dataset.map(decode)  # decode
    dataset = dataset.batch(16).prefetch(2)
    train("native", dataset.as_numpy_iterator, epochs=2)


def held():
    dataset = Dataset.range(1000)  # held
    dataset = dataset.map(lambda index: tf.py_function(count_up, [index], tf.float32), num_parallel_calls=2)
    train("held", dataset.batch(10).__iter__, milliseconds=1)


def generator():
    dataset = Dataset.from_generator(records, output_signature=tf.TensorSpec([3]))  # generator
    dataset = dataset.filter(is_even).map(double).batch(5)
    train("generator", dataset.__iter__)


def unprefetched():
    dataset = Dataset.range(240)  # unprefetched
    dataset = without_autotuning(dataset.map(load).filter(lambda row: row[0] >= 0).batch(6))
    train("unprefetched", dataset.__iter__, milliseconds=25)


def files():
    for shard in range(4):
        with tf.io.TFRecordWriter(f"{shard}.tfrecord") as writer:
            for index in range(50):
                writer.write(str(index).encode())
    dataset = tf.data.TFRecordDataset([f"{shard}.tfrecord" for shard in range(4)])  # files
    dataset = dataset.map(tf.strings.to_number).map(load).cache().repeat(2).batch(10)
    train("files", dataset.__iter__)


def restored():
    dataset = Dataset.range(64).batch(4)  # restored
    saved = tf.train.Checkpoint(iterator=iter(dataset)).write("iterator")
    tf.train.Checkpoint(iterator=(iterator := iter(dataset))).read(saved)
    train("restored", lambda: iterator)


def in_a_graph():
    @tf.function
    def total(dataset):
        found = tf.constant(0, tf.int64)
        for batch in dataset:
            found += tf.reduce_sum(batch)
        return found

    print(json.dumps({"in_a_graph": int(total(Dataset.range(100).batch(10)))}), flush=True)  # graph


def mirrored():
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    dataset = Dataset.range(160).map(load).batch(8)  # mirrored
    distributed = strategy.experimental_distribute_dataset(dataset)
    train("mirrored", lambda: (np.concatenate(batch.values) for batch in distributed))


def for_ever():
    dataset = Dataset.range(10**9).map(load).batch(30)
    for number, _ in enumerate(dataset):  # for ever
        if number == 1:
            print("running", flush=True)
        time.sleep(0.06)


def fit():
    import keras

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    dataset = Dataset.range(205).map(load).map(lambda row: (row / 200, row[0] / 200))  # fit
    history = model.fit(dataset.batch(8), validation_data=dataset.take(16).batch(8), epochs=3, shuffle=False, verbose=0)
    print(json.dumps({"fit": np.round(history.history["loss"], 4).tolist()}), flush=True)


if __name__ == "__main__":
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    for case in sys.argv[1:]:
        globals()[case]()
