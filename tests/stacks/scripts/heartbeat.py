import time


def beat():
    while True:
        time.sleep(1)
