"""Starts tracing in a Python of the job, which may be another environment's.

Python runs this at start-up because the launcher puts its folder on PYTHONPATH. Processes that
`multiprocessing` starts run it again by path, with CAPTURE given. Any Python must be able to parse it.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
_capture = globals().get("CAPTURE") or os.environ.get("LOOPTRACE_CAPTURE")

if _capture and sys.version_info >= (3, 10):
    try:
        if "looptrace" not in sys.modules:
            # Load this one package by path, so that the job sees nothing else that is installed beside it.
            _parent = os.path.dirname(os.path.dirname(os.path.dirname(_here)))
            _spec = sys.modules["_frozen_importlib_external"].PathFinder.find_spec("looptrace", [_parent])
            sys.modules["looptrace"] = sys.modules["_frozen_importlib"].module_from_spec(_spec)
            _spec.loader.exec_module(sys.modules["looptrace"])
        from looptrace.record.imports import start_tracing

        start_tracing(_capture)
    except Exception:  # the job runs untraced, and the report says that nothing was recorded
        pass

if __name__ == "sitecustomize":
    # Step aside, and run the sitecustomize that this one hides.
    sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _here]
    _this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as _error:
        if "sitecustomize" not in str(_error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", _this)
