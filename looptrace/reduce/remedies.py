"""What helps, by what is beneath a costly line. To add an entry, first show that it helps: see docs/remedies.md."""

import re
from typing import NamedTuple

_LOADING = ("sample", "collate")


class Remedy(NamedTuple):
    name: str
    sign: str
    """A pattern for the evidence, which has a line for each of: `state: `, `source: `, `blocked on: ` and, for each
    frame beneath the user's, `in: FILE FUNCTION`. Python 3.10 gives FUNCTION without its class."""
    advice: str
    unless: str | None = None
    """A pattern for the lookalikes that the advice would not help."""


# A path that is looked up or built in the call, as in `File(self.paths[index])`, is taken to be the sample's own.
_OWN_FILE = r"^source: .*(File|open|load)\([^,)]*[\[{]"
_WHOLE = r"\[(:|\(\)|\.\.\.)\]"
_NOT_JPEG = r"^source: .*(?i:png|tiff?\b|bmp|webp|mask)|^in: .*/PIL/(?!Jpeg|Mpo)\w+ImagePlugin\.py"

# The first that matches is given, so the more particular come first.
REMEDIES = (
    Remedy(
        "gc.collect()",
        r"^source: .*\bgc\.collect\(",
        "gc.collect() walks every object in the process. Remove it, or call it once an epoch.",
    ),
    Remedy(
        "garbage collection",
        r"^state: gc",
        "Python is collecting garbage here. If your code calls gc.collect(), remove that; if not, make collections "
        "rarer with gc.set_threshold(100_000) at the top of the script.",
    ),
    Remedy(
        "a pandas row",
        r"^in: .*/pandas/core/(indexing|frame|series)\.py \S*__getitem__$",
        "Indexing pandas for each sample is slow. Take the columns out once, in __init__, with .to_numpy(), and index "
        "those arrays.",
        unless=r"^source: .*(==|\.isin\(|\.query\()",  # a search of the table, which an array would repeat
    ),
    Remedy(
        "JPEG decoding in PIL",
        r"^in: .*/PIL/ImageFile\.py (ImageFile\.)?load$",
        "If these are JPEGs much larger than you train on, decode them smaller: call image.draft('RGB', (width, "
        "height)) right after Image.open (for an ImageFolder, in a loader= function). Or shrink the files once.",
        unless=_NOT_JPEG,
    ),
    Remedy(
        "JPEG decoding in OpenCV",
        r"^source: .*\bcv2?\.im(read|decode)\(",
        "If these are JPEGs much larger than you train on, decode them smaller with the flag "
        "cv2.IMREAD_REDUCED_COLOR_2, _4 or _8. Or shrink the files once.",
        unless=rf"{_NOT_JPEG}|^source: .*IMREAD_REDUCED|^state: blocked",
    ),
    Remedy(
        "a file opened for each sample",
        r"^in: .*/(h5py/_hl/files\.py \S*(__init__|close)|zipfile(/__init__)?\.py \S*_RealGetContents)$"
        r"|^source: with h5py\.File\(",
        "If samples share this file, open it once in each worker, on the first sample, and keep it open.",
        unless=rf"{_OWN_FILE}|^in: .*/numpy/",
    ),
    Remedy(
        "an npz member read whole",
        r"^in: .*/numpy/lib/_?npyio(_impl)?\.py \S*__getitem__$",
        "Each lookup in an .npz reads the whole array. If a sample needs only part of it, save it as .npy and open "
        "that once with np.load(path, mmap_mode='r').",
        unless=_OWN_FILE,
    ),
    Remedy(
        "an HDF5 dataset read whole",
        rf"^source: .*(\w|(?<!f)[\"'][\w/]+[\"']\]){_WHOLE}(?s:.*)^in: .*/h5py/_hl/dataset\.py"
        r"|^in: .*/h5py/_hl/dataset\.py \S*__array__$",
        "This reads a whole HDF5 dataset. If a sample needs only part of it, index the dataset itself: "
        "file['x'][index], not file['x'][:][index].",
        unless=_OWN_FILE,
    ),
    Remedy(
        "HDF5 chunks",
        r"^in: .*/h5py/_hl/dataset\.py \S*__getitem__$",
        "Check the dataset's .chunks: HDF5 unpacks every chunk that a read touches. If a chunk holds many samples, "
        "write the file again with one to a chunk, as in chunks=(1, height, width).",
        unless=rf"^source: .*{_WHOLE}",
    ),
    Remedy(
        "seeking in video",
        r"^source: .*(\.decode\([\w.]*video|\bframe in .*\.decode\(|CAP_PROP_POS_(FRAMES|MSEC))",
        "Reaching a video frame means decoding from the key frame before it. If samples seek to their frames, encode "
        "the videos again with more key frames (ffmpeg -g 8).",
        unless=r"^source: .*audio",
    ),
    Remedy(
        "tokenising each epoch",
        r"^in: .*/transformers/tokenization_\w+\.py \S*(__call__|encode|encode_plus)$"
        r"|^source: .*(?i:tokeni[sz]er)\.encode(_batch)?\(",
        "Tokenise the texts once, before training, and load the ids. With Hugging Face datasets, use "
        "dataset.map(tokenise, batched=True), which keeps them on disk.",
    ),
    Remedy(
        "a query with no index",
        r"^source: .*(\.execute\((?!\))|\.fetch(one|many|all)\()",
        "Check that this query uses an index, with EXPLAIN (in SQLite, EXPLAIN QUERY PLAN). If it scans the table, "
        "CREATE INDEX on the columns in its WHERE.",
        unless=r"^source: .*[\"'](?i:insert|create|pragma)\b",
    ),
    Remedy(
        "a child process",
        r"^in: .*/subprocess\.py|^source: .*\bos\.system\(",
        "This runs another program while loading. Do that work with a Python library, or once before training and "
        "save the results.",
    ),
    Remedy(
        "a connection for each sample",
        r"^in: .*/requests/api\.py",
        "Each call like requests.get() opens a new connection. Make one requests.Session() in each worker, on the "
        "first sample, and call its methods.",
    ),
    Remedy(
        "a network read",
        r"^blocked on: a socket|^state: blocked(?s:.*)^in: .*/(socket|ssl)\.py",
        "This waits for the network. Keep more requests in flight: give the dataset a __getitems__(indices) that "
        "fetches a batch's samples in a ThreadPoolExecutor.",
        unless=r"^in: .*/multiprocessing/",  # a Manager's list or dict is behind a socket too
    ),
)


def remedy_for(stage: str, state: str, source: str | None, beneath: list[str], blocked_on: str | None) -> str | None:
    if stage not in _LOADING:
        return None
    facts = [f"state: {state}", f"source: {source or ''}", f"blocked on: {blocked_on or ''}"]
    evidence = "\n".join([*facts, *(f"in: {frame}" for frame in beneath)])

    def shows(pattern: str | None) -> bool:
        return bool(pattern and re.search(pattern, evidence, re.MULTILINE))

    return next((remedy.advice for remedy in REMEDIES if shows(remedy.sign) and not shows(remedy.unless)), None)
