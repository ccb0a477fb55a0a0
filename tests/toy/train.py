"""One worker needs 20 ms for a batch, and the step needs 5 ms. Both sleep, so a busy machine changes little."""

import time

import toyload


class Shelf:
    def __len__(self):
        return 48

    def __getitem__(self, index):
        time.sleep(0.005)
        return index


loader = toyload.Loader(Shelf(), batch_size=4, workers=1)
for _ in range(2):
    seen = []
    for batch in loader:
        time.sleep(0.005)
        seen += batch
    assert seen == list(range(48))
