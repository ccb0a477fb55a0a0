"""Fits a boat detector to a few aerial tiles with Ultralytics, which decodes every PNG again in each epoch."""

import os
import tempfile
from pathlib import Path

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", NO_ALBUMENTATIONS_UPDATE="1")
os.environ.update(YOLO_CONFIG_DIR=tempfile.gettempdir())

import synthetic
from harness import epochs, main, stand_in_step
from ultralytics.cfg import get_cfg
from ultralytics.data import build_dataloader, build_yolo_dataset

FIX = {"advice": r"\bcache ?= ?\W?(ram|disk|True)"}


def generate(data: Path) -> None:
    (data / "images").mkdir()
    (data / "labels").mkdir()
    tiles = [synthetic.encoded(synthetic.photo(768, 768), "PNG") for _ in range(4)]
    for number in range(16):
        (data / "images" / f"{number}.png").write_bytes(tiles[number % 4])
        boxes = synthetic.random.uniform((0.2, 0.2, 0.1, 0.1), (0.8, 0.8, 0.3, 0.3), (5, 4))
        (data / "labels" / f"{number}.txt").write_text("".join(f"0 {x} {y} {w} {h}\n" for x, y, w, h in boxes))


def train(data: Path, fixed: bool) -> None:
    cache = "ram" if fixed else False
    config = get_cfg(overrides={"imgsz": 160, "cache": cache})
    classes = {"names": {0: "boat"}, "channels": 3}
    harbours = build_yolo_dataset(config, str(data / "images"), 4, classes, mode="val")  # no mosaics
    loader = build_dataloader(harbours, batch=4, workers=2)
    for _ in epochs(14):
        for batch in loader:
            stand_in_step(batch, milliseconds=10)


if __name__ == "__main__":
    main(generate, train)
