"""A script that has no loader, and takes a while."""

import time


def dawdle():
    time.sleep(1)


dawdle()
