"""Under `--check-data`, sends OpenCV's files through the overlay.

`imwrite` only returns False when it is refused, so a cache of augmented images would otherwise go unnoticed.
"""

import sys

from looptrace.probes import data_check
from looptrace.record.probe import Probe

probe = Probe("OpenCV")


def _prepare() -> None:
    from looptrace.probes.data_check import overlay

    if hasattr(cv2 := sys.modules.get("cv2"), "imwrite"):
        overlay.redirect(cv2, "imwrite", writes=True, replaces=True)
        overlay.redirect(cv2, "imread", writes=False)


data_check.PREPARATIONS.append(_prepare)
