import pickle

import numpy as np
from readers import Reader
from telling import tell

import looptrace


@looptrace.watch
def generate(count):
    yield from np.zeros((count, 3))


class Sized(Reader):
    def __len__(self):
        return self.count


plain = Sized(4)
tell(is_itself_when_off=looptrace.watch(plain) is plain)
with looptrace.trace("run"):
    watched = looptrace.watch(plain)
    watched.count = 5
    tell(interface=[len(watched), plain.count, isinstance(watched, Sized), pickle.loads(pickle.dumps(watched)).count])
    tell(has_no_more=[hasattr(watched, name) for name in ("__getitem__", "__next__", "__call__")])
    for _ in range(2):
        list(watched)
    batches = generate(7)
    tell(generator=[iter(batches) is batches, len(next(batches)), len(list(batches)), batches.close()])
