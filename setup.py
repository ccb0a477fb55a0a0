"""The one setting that pyproject.toml cannot make depend on the interpreter."""

import sysconfig

from setuptools import setup

# The C++ uses only Python's stable ABI, so one wheel suits every version. Free-threaded builds have no such ABI.
setup(options={} if sysconfig.get_config_var("Py_GIL_DISABLED") else {"bdist_wheel": {"py_limited_api": "cp310"}})
