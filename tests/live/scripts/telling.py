import json
import os


def tell(**facts):
    """Pass facts to the test, in one write so that processes do not interleave."""
    os.write(1, json.dumps(facts).encode() + b"\n")
