"""Changes its stack as fast as Python can. Each line's comment names all that it calls."""

import gc


def a():
    return 1


def b():
    return 2


def wide(x=0, y=0, z=0):
    p = q = r = s = x + y + z
    return a() + p + q + r + s  # a


def fails():
    raise KeyError


def numbers():
    yield b()  # b
    yield wide()  # wide


class Thing:
    def __init__(self):
        self.value = b()  # b

    def __len__(self):
        return a()  # a


def down(depth):
    if depth:
        return down(depth - 1)  # down
    return fails  # -


def main():
    while True:
        for _ in range(300):
            a()  # a
            b()  # b
        for _ in range(30):
            wide()  # wide
            try:  # noqa: SIM105
                fails()  # fails
            except KeyError:
                pass
            sum(range(20))
            for _ in numbers():  # numbers
                a()  # a
            thing = Thing()  # __init__
            len(thing)  # __len__
            down(3)  # down


gc.disable()
print(flush=True)
main()  # main
