"""A thread of C's own calls into Python again and again, for 2 ms at a time, as TensorFlow's threads do."""

import ctypes
import json
import subprocess
import time

SOURCE = """
#include <pthread.h>
static void *call_often(void *function) { for (int n = 0; n < 1200; n++) ((void (*)(void))function)(); return 0; }
void run(void *function) { pthread_t id; pthread_create(&id, 0, call_often, function); pthread_join(id, 0); }
"""
spent = {"first": 0.0, "second": 0.0}


@ctypes.CFUNCTYPE(None)
def visit():
    began = time.monotonic()
    time.sleep(0.001)  # first
    halfway = time.monotonic()
    time.sleep(0.001)  # second
    spent["first"] += halfway - began
    spent["second"] += time.monotonic() - halfway


subprocess.run(["cc", "-shared", "-fPIC", "-pthread", "-xc", "-", "-o", "caller.so"], input=SOURCE.encode(), check=True)
ctypes.CDLL("./caller.so").run(visit)
print(json.dumps(spent))
