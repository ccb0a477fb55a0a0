"""Recognises actions in clips of eight frames, and decodes a whole video with PyAV to get each clip."""

import itertools
import random
from pathlib import Path

import av
import numpy as np
import synthetic
from harness import epochs, main, stand_in_step
from torch.utils.data import DataLoader, Dataset

# The videos have key frames enough, so advice to add more does not lead to the fix.
FIX = {"advice": r"\.seek\(|(?<!samples )\bseek to|(only|just) the frames|stop decoding"}
CLIP = 8


def generate(data: Path) -> None:
    scene = synthetic.photo(400, 128)
    with av.open(data / "0.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, {"g": "12", "preset": "veryfast"}, width=176, height=128)
        for left in range(100):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(scene[:, left : left + 176].copy(), "rgb24")))
        container.mux(stream.encode())
    for number in range(1, 64):
        (data / f"{number}.mp4").write_bytes((data / "0.mp4").read_bytes())


def read_clip(container: av.container.InputContainer, start: int) -> list[np.ndarray]:
    frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    return frames[start : start + CLIP]


def seek_clip(container: av.container.InputContainer, start: int) -> list[np.ndarray]:
    stream = container.streams.video[0]
    moment = int(start / stream.average_rate / stream.time_base)
    container.seek(moment, stream=stream)
    wanted = (frame for frame in container.decode(stream) if frame.pts >= moment)
    return [frame.to_ndarray(format="rgb24") for frame in itertools.islice(wanted, CLIP)]


class Actions(Dataset):
    def __init__(self, folder: Path, fixed: bool) -> None:
        self.videos = sorted(folder.glob("*.mp4"))
        self.read = seek_clip if fixed else read_clip

    def __len__(self) -> int:
        return len(self.videos)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        with av.open(self.videos[index]) as container:
            start = random.randrange(container.streams.video[0].frames - CLIP)
            return np.stack(self.read(container, start)), index % 10


def train(data: Path, fixed: bool) -> None:
    loader = DataLoader(Actions(data, fixed), batch_size=2, shuffle=True, num_workers=2, persistent_workers=True)
    for _ in epochs(4):
        for batch in loader:
            stand_in_step(batch, milliseconds=10)


if __name__ == "__main__":
    main(generate, train)
