"""A folder that goes on the job's PYTHONPATH. It must hold nothing but sitecustomize."""

import os

FOLDER = os.path.dirname(os.path.abspath(__file__))
SCRIPT = os.path.join(FOLDER, "sitecustomize.py")
