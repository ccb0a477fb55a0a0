"""The test puts `photolib` where `pip install --target` would."""

import time

import photolib

import looptrace

photos = photolib.Photos()  # dataset
for _ in photolib.make_loader(photos):  # loader
    pass
for _ in looptrace.watch(photolib.stream(photos)):
    time.sleep(0.01)
