import numpy as np


class Reader:
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        return ({"x": np.full(2, number)} for number in range(self.count))
