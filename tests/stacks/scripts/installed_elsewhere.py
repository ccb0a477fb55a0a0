"""The test puts `photolib` where `pip install --target` would."""

import photolib

photos = photolib.Photos()  # dataset
for _ in photolib.make_loader(photos):  # loader
    pass
