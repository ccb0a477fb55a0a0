"""What helps, by what is beneath a costly line. To add an entry, first show that it helps: see docs/remedies.md."""

import re
from typing import NamedTuple

_LOADING = ("sample", "collate")
REPEATED = "repeated: in a transform that comes before any random one"
KEEPS_LITTLE = "keeps little: a sample reads many times the bytes that it returns"


class Remedy(NamedTuple):
    name: str
    sign: str
    """A pattern for the evidence, which has a line for each of: `state: `, `source: `, `blocked on: `; then
    `under: FILE FUNCTION` for each frame down to the costly line's own, and `in: FILE FUNCTION` for each beneath it;
    and perhaps `REPEATED` and `KEEPS_LITTLE`. Python 3.10 gives FUNCTION without its class."""
    advice: str
    """It starts with the action."""
    unless: str | None = None
    """A pattern for the lookalikes that the advice would not help."""
    removes: str | None = None
    """A pattern for the frames of the stacks that it removes. Without one, it is priced as if it removed its lines."""
    spans_lines: bool = False
    """It removes such stacks from every line, as a cache does."""
    is_a_cache: bool = False
    """Every run of the job still does the removed work once for each sample, before its first epoch."""
    is_an_argument: bool = False
    """It is applied where the dataset is built, unless the dataset is the user's own."""
    is_the_loaders: bool = False
    """It is applied where the loader is built."""
    spares_the_state: bool = False
    """The workers then no longer send their state with every batch."""


# A path that is looked up or built in the call, as in `File(self.paths[index])`, is taken to be the sample's own.
_OWN_FILE = r"^source: .*(File|open|load)\([^,)]*[\[{]"
_WHOLE = r"\[(:|\(\)|\.\.\.)\]"
_NOT_JPEG = r"^source: .*(?i:png|tiff?\b|bmp|webp|mask)|^in: .*/PIL/(?!Jpeg|Mpo)\w+ImagePlugin\.py"
_FRAME = "^(?:under|in): .*"
_LOAD_IMAGE = rf"{_FRAME}/ultralytics/data/base\.py \S*load_image$"
_DECODES_A_COLUMN = rf"{_FRAME}/datasets/features/(image|audio|video)\.py \S*decode_example$"
_PIL_DECODES = r"^in: .*/PIL/ImageFile\.py (ImageFile\.)?load$"
_TORCHVISION_DECODES = rf"{_FRAME}/torchvision/io/image\.py (decode_jpeg|decode_image|read_image)$"
_GRAPH_TRANSFORM = rf"{_FRAME}/torch_geometric/transforms/\w+\.py (?!Random|Base|Compose)\w+\.(forward|__call__)$"
_SAVES_STATE = rf"{_FRAME}/torchdata/stateful_dataloader/\w+\.py \S*(_make_state_dict|generate_delta)$"
_SEARCHES = r"^source: .*(==|\.isin\(|\.query\()"
_MEDIA = "(?i:image|img|cam|frame|photo|pic|pixel|rgb|jpe?g|png|mask|depth|audio|speech|wav|video)"

# The first that matches is given, so the more particular come first.
REMEDIES = (
    Remedy(
        "gc.collect()",
        r"^source: .*\bgc\.collect\(",
        "Remove gc.collect(), or call it once an epoch: it walks every object in the process.",
    ),
    Remedy(
        "garbage collection",
        r"^state: gc",
        "Make garbage collections rarer with gc.set_threshold(100_000) at the top of the script, and remove any call "
        "of gc.collect().",
    ),
    Remedy(
        "a state saved at every step",
        _SAVES_STATE,
        "Give StatefulDataLoader a snapshot_every_n_steps, such as the number of steps between your checkpoints. Its "
        "workers save the dataset's state at every step by default.",
        removes=_SAVES_STATE,
        spares_the_state=True,
        is_the_loaders=True,
        spans_lines=True,
    ),
    Remedy(
        "MONAI's repeated transforms",
        rf"{_FRAME}/monai/data/dataset\.py Dataset\._transform$(?s:.*)^{REPEATED}",
        "Use monai.data.CacheDataset in place of Dataset, or PersistentDataset if the results do not fit in memory. "
        "The transforms before the first random one then run once, and not in every epoch.",
        unless=rf"{_FRAME} \w*(Cache|Persistent)\w*Dataset\.",
        removes=f"^{REPEATED}",
        spans_lines=True,
        is_a_cache=True,
        is_an_argument=True,
    ),
    Remedy(
        "Ultralytics' images",
        _LOAD_IMAGE,
        'Pass cache="ram" to Ultralytics, or cache="disk" if the resized images do not fit in memory. Each image is '
        "then decoded once, and not in every epoch.",
        removes=_LOAD_IMAGE,
        spans_lines=True,
        is_a_cache=True,
        is_an_argument=True,
    ),
    Remedy(
        "a graph's repeated transform",
        rf"{_FRAME}/torch_geometric/data/dataset\.py Dataset\.__getitem__$(?s:.*){_GRAPH_TRANSFORM}",
        "Pass this transform as pre_transform= in place of transform=, with force_reload=True the first time, if "
        "neither it nor one before it is random. It then runs once, and not in every epoch.",
        removes=_GRAPH_TRANSFORM,
        is_an_argument=True,
    ),
    Remedy(
        "columns decoded and dropped",
        rf"^source: .*\]\[[\"']\w[\w.]*[\"']\](?s:.*){_DECODES_A_COLUMN}",
        "Read this column from a view made once with dataset.select_columns(name). Indexing the whole dataset decodes "
        "every image or sound in those rows, even if only another column is kept.",
        unless=rf"^source: .*\]\[[\"'][\w.]*{_MEDIA}",
        removes=_DECODES_A_COLUMN,
    ),
    Remedy(
        "JPEG decoding in datasets",
        rf"{_DECODES_A_COLUMN}(?s:.*){_PIL_DECODES}",
        "Decode the images yourself, if they are JPEGs much larger than you train on: cast the column to "
        "datasets.Image(decode=False), open its bytes with Image.open, and call image.draft('RGB', (width, height)). "
        "Drop any image column that you do not use with dataset.remove_columns(name).",
        unless=_NOT_JPEG,
    ),
    Remedy(
        "JPEG decoding in litdata",
        rf"{_FRAME}/litdata/streaming/serializers\.py (?s:.*){_TORCHVISION_DECODES}",
        "Resize the images in the function that you give to litdata.optimize(), if they are much larger than you "
        "train on, and write the dataset again.",
        removes=_TORCHVISION_DECODES,
    ),
    Remedy(
        "JPEG decoding in torchvision",
        _TORCHVISION_DECODES,
        "Shrink the files once, if they are JPEGs much larger than you train on. Or open them with PIL and call "
        "image.draft('RGB', (width, height)), since torchvision always decodes at full size.",
        unless=_NOT_JPEG,
    ),
    Remedy(
        "rows of a CSC matrix",
        r"^in: .*/scipy/sparse/_?csc\.py \S*_get_(int|array)X(slice|array)$",
        "Convert the matrix once with .tocsr(), in __init__. It is stored by column (CSC), so taking rows scans all "
        "of it.",
    ),
    Remedy(
        "a search of a pandas table",
        rf"{_SEARCHES}(?s:.*)^in: .*/pandas/",
        "Group the rows once, in __init__, with table.groupby(column).indices, and look each sample's rows up there. "
        "This line searches the whole table.",
        unless=r"^source: (if|elif|while|assert) |^source: (?!.*(\[.*(==|\.isin\()|\.query\())",
    ),
    Remedy(
        "a table read for each sample",
        r"^in: .*/pandas/io/\S+ read_(csv|parquet|json|excel)$",
        "Read this table once, in __init__, if samples share it.",
        unless=rf"^source: .*read_\w+\([^,)]*[\[{{]|^state: blocked|{_FRAME} \S*__(iter|next)__$",
    ),
    Remedy(
        "a sound read whole",
        r"^source: .*\b(sf|soundfile)\.read\((?s:.*)^in: .*/soundfile\.py \S*_cdata_io$",
        "Read only the part that you use, with soundfile.read(path, start=..., frames=...), if each sample is a short "
        "clip of its file.",
        unless=r"^source: .*\b(start|frames|stop)=",
    ),
    Remedy(
        "a resampling kernel for each sample",
        r"^in: .*/torchaudio/functional/functional\.py _get_sinc_resample_kernel$",
        "Make one torchaudio.transforms.Resample(old_rate, new_rate) in __init__, and call that. This line builds its "
        "filter again for each sample.",
        removes=r"^in: .* _get_sinc_resample_kernel$",
    ),
    Remedy(
        "a pandas row",
        r"^in: .*/pandas/core/(indexing|frame|series)\.py \S*__getitem__$",
        "Take the columns out as NumPy arrays once, in __init__, with .to_numpy(), and index those arrays.",
        unless=_SEARCHES,  # which an array would repeat
    ),
    Remedy(
        "WebDataset's unused fields",
        rf"{_FRAME}/webdataset/autodecode\.py (?s:.*){_PIL_DECODES}",
        "Decode only the fields that you use, with .decode(..., only=[...]): it decodes them all, even those that "
        "to_tuple then drops. For JPEGs much larger than you train on, open the bytes yourself and call image.draft.",
    ),
    Remedy(
        "JPEG decoding in PIL",
        _PIL_DECODES,
        "Call image.draft('RGB', (width, height)) right after Image.open (for an ImageFolder, in a loader= function), "
        "if these are JPEGs much larger than you train on. Or shrink the files once.",
        unless=_NOT_JPEG,
    ),
    Remedy(
        "JPEG decoding in OpenCV",
        r"^source: .*\bcv2?\.im(read|decode)\(",
        "Decode with the flag cv2.IMREAD_REDUCED_COLOR_2, _4 or _8, if these are JPEGs much larger than you train on. "
        "Or shrink the files once.",
        unless=rf"{_NOT_JPEG}|^source: .*IMREAD_REDUCED|^state: blocked",
    ),
    Remedy(
        "a file opened for each sample",
        r"^in: .*/(h5py/_hl/files\.py \S*(__init__|close)|zipfile(/__init__)?\.py \S*_RealGetContents)$"
        r"|^source: with h5py\.File\(",
        "Open this file once in each worker, on the first sample, and keep it open, if samples share it.",
        unless=rf"{_OWN_FILE}|^in: .*/numpy/",
    ),
    Remedy(
        "an npz member read whole",
        r"^in: .*/numpy/lib/_?npyio(_impl)?\.py \S*__getitem__$",
        "Save the array as .npy and open that once with np.load(path, mmap_mode='r'), if a sample needs only part of "
        "it. Each lookup in an .npz reads the whole array.",
        unless=_OWN_FILE,
    ),
    Remedy(
        "an HDF5 dataset read whole",
        rf"^source: .*(\w|(?<!f)[\"'][\w/]+[\"']\]){_WHOLE}(?s:.*)^in: .*/h5py/_hl/dataset\.py"
        r"|^in: .*/h5py/_hl/dataset\.py \S*__array__$",
        "Index the HDF5 dataset itself, as in file['x'][index] and not file['x'][:][index], if a sample needs only "
        "part of it. This line reads all of it.",
        unless=_OWN_FILE,
    ),
    Remedy(
        "HDF5 chunks",
        r"^in: .*/h5py/_hl/dataset\.py \S*__getitem__$",
        "Write the file again with one sample to a chunk, as in chunks=(1, height, width), if the dataset's .chunks "
        "now hold many. HDF5 unpacks every chunk that a read touches.",
        unless=rf"^source: .*{_WHOLE}",
    ),
    Remedy(
        "Zarr chunks",
        rf"{_FRAME}/zarr/",
        "Write the array again with one sample to a chunk, as in chunks=(1, height, width), if its .chunks now hold "
        "many. Zarr reads and unpacks every chunk that an index touches.",
        unless=rf"^source: .*{_WHOLE}|{_FRAME}/zarr/(api/|convenience|creation)",
        removes=rf"{_FRAME}/(zarr/(codecs|storage)|numcodecs)\b|{_FRAME}/zarr/core\.py \S*_(decode|process)_chunk$",
        spans_lines=True,
    ),
    Remedy(
        "compressed DICOM pixels",
        rf"{_FRAME}/pydicom/(pixels/decoders|pixel_data_handlers)/(rle|pillow|gdcm|pylibjpeg|p?y?jpeg_?ls)",
        "Decompress each scan once, in __init__, and keep the arrays, if they fit in memory. Otherwise save the files "
        "uncompressed, after Dataset.decompress().",
        is_a_cache=True,
    ),
    Remedy(
        "a video decoded whole",
        r"^source: .*(\[.* for \w+ in [\w.]+\.decode\([^()]*\)\]|list\([\w.]+\.decode\()",
        "Decode only the frames that you use: call container.seek() with the clip's start, and stop after its last "
        "frame. This line decodes every frame to the end of the video.",
        unless=r"^source: .*audio|^in: .*/(transformers|tokenizers|json)/",
    ),
    Remedy(
        "tensors made from lists",
        r"^source: .*torch\.(as_tensor|tensor|\w+Tensor)\([\w.]+(\[[^\]]*\])*[,)]"
        r"|^(under|in): .*/datasets/formatting/formatting\.py PythonArrowExtractor\.",
        "Keep the numbers in NumPy arrays, if they are in Python lists now, since a list is converted one number at a "
        "time. For a Hugging Face dataset, call dataset.with_format('numpy').",
        unless=r"^state: blocked|^in: .*-packages/(?!datasets/(formatting|arrow_dataset))",
    ),
    Remedy(
        "seeking in video",
        r"^source: .*(\.decode\([\w.]*video|\bframe in .*\.decode\(|CAP_PROP_POS_(FRAMES|MSEC))",
        "Encode the videos again with more key frames (ffmpeg -g 8), if samples seek to their frames. Reaching a "
        "frame means decoding from the key frame before it.",
        unless=r"^source: .*audio",
    ),
    Remedy(
        "tokenising each epoch",
        r"^in: .*/transformers/tokenization_\w+\.py \S*(__call__|encode|encode_plus)$"
        r"|^source: .*(?i:tokeni[sz]er)\.encode(_batch)?\(",
        "Tokenise the texts once, before training, and load the ids. With Hugging Face datasets, use "
        "dataset.map(tokenise, batched=True), which keeps them on disk.",
        unless=rf"{_FRAME}/datasets/iterable_dataset\.py",  # A stream's map keeps nothing.
    ),
    Remedy(
        "a query with no index",
        r"^source: .*(\.execute\((?!\))|\.fetch(one|many|all)\()",
        "Run CREATE INDEX on the columns in this query's WHERE, if EXPLAIN (in SQLite, EXPLAIN QUERY PLAN) shows that "
        "it scans the table.",
        unless=r"^source: .*[\"'](?i:insert|create|pragma)\b",
    ),
    Remedy(
        "a child process",
        r"^in: .*/subprocess\.py|^source: .*\bos\.system\(",
        "Do this work with a Python library, or once before training and save the results. This line runs another "
        "program while loading.",
    ),
    Remedy(
        "a connection for each sample",
        r"^in: .*/requests/api\.py",
        "Make one requests.Session() in each worker, on the first sample, and call its methods. Each call like "
        "requests.get() opens a new connection.",
    ),
    Remedy(
        "a network read",
        r"^blocked on: a socket|^state: blocked(?s:.*)^in: .*/(socket|ssl)\.py",
        "Give the dataset a __getitems__(indices) that fetches a batch's samples in a ThreadPoolExecutor, to keep "
        "more requests in flight. This line waits for the network.",
        # A Manager's list or dict is behind a socket too, and a pool's thread is what the advice would add.
        unless=r"^in: .*/multiprocessing/|^under: .*/concurrent/futures/thread\.py",
    ),
    Remedy(
        "a TIFF read whole",
        rf"{_FRAME}/tifffile/tifffile\.py \S*(imread|asarray)$(?s:.*)^{KEEPS_LITTLE}",
        "Read only the part that you use: open the file with tifffile.memmap(path, mode='r') or, if it is compressed "
        "in tiles, with zarr.open(tifffile.imread(path, aszarr=True)), and slice that. This line reads all of it.",
    ),
    Remedy(
        "an array read whole",
        rf"^in: .*/numpy/lib/_?format(_impl)?\.py read_array$(?s:.*)^{KEEPS_LITTLE}",
        "Read only the part that you use: open the file with np.load(path, mmap_mode='r'), and slice that. This line "
        "reads all of it.",
        unless=r"^in: .*/(zipfile|numpy/lib/_?npyio(_impl)?\.py \S*__getitem__$)",
    ),
    Remedy(
        "a file read whole",
        rf"^source: .*(\b|_)(?i:(im|dcm)?read|loads?|fromfile)(_\w+)?\((?s:.*)^{KEEPS_LITTLE}",
        "Read only the part of the file that you use, by a seek, a window or a memory map, or store each sample "
        "ready to use. A sample reads over ten times the bytes that it returns.",
    ),
)


def remedy_for(stage: str, state: str, source: str | None, frames: list[str], blocked_on: str | None) -> Remedy | None:
    if stage not in _LOADING:
        return None
    facts = [f"state: {state}", f"source: {source or ''}", f"blocked on: {blocked_on or ''}"]
    evidence = "\n".join([*facts, *frames])

    def shows(pattern: str | None) -> bool:
        return bool(pattern and re.search(pattern, evidence, re.MULTILINE))

    return next((remedy for remedy in REMEDIES if shows(remedy.sign) and not shows(remedy.unless)), None)
