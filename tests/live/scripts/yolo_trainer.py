"""Ultralytics' own trainer on a CPU, as far as its first batch: as it is, and then with the advised callback."""

import contextlib
from pathlib import Path

from PIL import Image
from ultralytics import YOLO
from ultralytics.data import utils


class EnoughError(Exception):
    pass


def take_one_batch(trainer):
    next(iter(trainer.train_loader))
    raise EnoughError


utils.check_font = lambda *_: None  # It would download one.
Path("images").mkdir()
Path("labels").mkdir()
for number in range(8):
    Image.new("RGB", (64, 64)).save(f"images/{number}.jpg")
    Path(f"labels/{number}.txt").write_text("0 0.5 0.5 0.4 0.4\n")
Path("data.yaml").write_text(f"path: {Path.cwd()}\ntrain: images\nval: images\nnames: [thing]\n")

for follows_the_advice in (False, True):
    model = YOLO("yolov8n.yaml")
    model.add_callback("on_train_start", take_one_batch)
    if follows_the_advice:
        model.add_callback("on_pretrain_routine_start", lambda trainer: setattr(trainer.args, "workers", 1))
    with contextlib.suppress(EnoughError):
        model.train(data="data.yaml", imgsz=64, batch=4, workers=1, device="cpu", plots=False, project=Path.cwd())
