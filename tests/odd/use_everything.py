"""Does everything with every kind of source. Usage: use_everything.py [watch]"""

import sys

import odd_sources

import looptrace

for name in odd_sources.NAMES:
    print("#", name)
    source = getattr(odd_sources, name)
    odd_sources.use(looptrace.watch(source) if "watch" in sys.argv else source, odd_sources.USES)
