"""python -m programs MODULE NAME CHANGES: runs a program once for each change in a JSON list, and prints the rates."""

import importlib
import json
import sys
import warnings

from programs.registry import PROGRAMS

warnings.simplefilter("ignore")
module, name, changes = sys.argv[1:]
importlib.import_module(module)
program = PROGRAMS[name]
print(json.dumps([program.job(**{**program.settings, **change}) for change in json.loads(changes)]))
