"""Classifies rooms from WebDataset shards. It decodes each sample's depth map too, and never uses it."""

from pathlib import Path

import synthetic
import webdataset as wds
from harness import epochs, main, stand_in_step
from torch.utils.data import DataLoader
from torchvision.transforms import v2

FIX = {"advice": r"\bonly ?=|select_files|decode only|(unused|unneeded) (field|key|file)|never use[sd]"}


def generate(data: Path) -> None:
    views = [synthetic.encoded(synthetic.photo(256, 192), "JPEG") for _ in range(8)]
    depths = [synthetic.encoded(synthetic.photo(640, 480)[..., 0], "PNG") for _ in range(8)]
    for shard in range(4):
        with wds.TarWriter(str(data / f"rooms-{shard}.tar")) as tar:
            for number in range(80):
                room = number % 8
                tar.write({"__key__": f"{shard}-{number}", "jpg": views[room], "depth.png": depths[room], "cls": room})


def train(data: Path, fixed: bool) -> None:
    augment = v2.Compose([v2.RandomResizedCrop(128), v2.RandomHorizontalFlip(), v2.PILToTensor()])
    options = {"only": ["jpg", "cls"]} if fixed else {}
    rooms = (
        wds.WebDataset(f"{data}/rooms-{{0..3}}.tar", shardshuffle=4)
        .shuffle(50)
        .decode("pil", **options)
        .to_tuple("jpg", "cls")
        .map_tuple(augment, int)
    )
    loader = DataLoader(rooms, batch_size=16, num_workers=2, persistent_workers=True)
    for _ in epochs(3):
        for batch in loader:
            stand_in_step(batch, milliseconds=15)


if __name__ == "__main__":
    main(generate, train)
