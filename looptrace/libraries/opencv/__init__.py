"""OpenCV, which opens files in C++."""

from looptrace.plugins import Library

LIBRARY = Library(probes={"cv2": (".probe",)})
