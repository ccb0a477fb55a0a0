"""Makes a library into a later version of itself: RENAME=PACKAGE:NAME changes that name throughout the package."""

import os
import re
from importlib.machinery import SourceFileLoader

PACKAGE, NAME = os.environ["RENAME"].split(":")
get_code = SourceFileLoader.get_code


def get_renamed_code(loader, module):
    if module.startswith(PACKAGE) and NAME in (source := loader.get_source(module)):
        return compile(re.sub(rf"\b{NAME}\b", NAME + "_v2", source), loader.path, "exec", dont_inherit=True)
    return get_code(loader, module)


SourceFileLoader.get_code = get_renamed_code
