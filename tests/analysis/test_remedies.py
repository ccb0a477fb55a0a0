"""The table of remedies, on evidence alone. `benchmarks/remedies` tries each on a real program."""

import pytest

from looptrace.reduce.remedies import KEEPS_LITTLE, REPEATED, remedy_for

PIL_LOAD = "/env/PIL/ImageFile.py ImageFile.load"
H5_READ = "/env/h5py/_hl/dataset.py Dataset.__getitem__"
NPZ_READ = "/env/numpy/lib/_npyio_impl.py NpzFile.__getitem__"
HF_DECODE = "/env/datasets/features/image.py Image.decode_example"
PANDAS = "/env/pandas/core/indexing.py _LocationIndexer.__getitem__"


def named(source, *beneath, stage="sample", state="running", blocked_on=None):
    frames = [frame if frame in (REPEATED, KEEPS_LITTLE) else f"in: {frame}" for frame in beneath]
    return (remedy := remedy_for(stage, state, source, frames, blocked_on)) and remedy.name


@pytest.mark.parametrize(
    ("source", "beneath", "remedy"),
    [
        ("row = self.table.iloc[index]", PANDAS, "a pandas row"),
        ("rows = table.loc[table.name == name]", PANDAS, "a search of a pandas table"),
        ("if table.iloc[index].kind == kind:", PANDAS, None),
        ("image = Image.open(path).convert('RGB')", PIL_LOAD, "JPEG decoding in PIL"),
        (None, "/env/PIL/ImageFile.py load", "JPEG decoding in PIL"),
        ("image = Image.open(f'{index}.png').convert('RGB')", PIL_LOAD, None),
        ("x = self.file['x'][:][index]", H5_READ, "an HDF5 dataset read whole"),
        ("x = self.file['x'][index]", H5_READ, "HDF5 chunks"),
        ("x = self.arrays['x'][index]", NPZ_READ, "an npz member read whole"),
        ("x = np.load(self.paths[index])['x']", NPZ_READ, None),
        ("with File(self.path) as f:", "/env/h5py/_hl/files.py File.__init__", "a file opened for each sample"),
        ("with h5py.File(self.path) as f:", "", "a file opened for each sample"),
        ("with File(self.paths[i]) as f:", "/env/h5py/_hl/files.py File.__init__", None),
        ("x = self.rows[future]['action']", HF_DECODE, "columns decoded and dropped"),
        ("x = self.rows[index]['image']", HF_DECODE, None),
        ("x = self.counts[rows]", "/env/scipy/sparse/_csc.py _csc_base._get_arrayXslice", "rows of a CSC matrix"),
        ("x = self.counts[:, genes]", "/env/scipy/sparse/_csc.py _csc_base._get_sliceXarray", None),
        ("frames = [frame.to_image() for frame in container.decode(video=0)]", "", "a video decoded whole"),
        ("for frame in container.decode(stream):", "", "seeking in video"),
        ("return torch.tensor(row['ids'])", "", "tensors made from lists"),
        ("return torch.tensor(augment(image))", "", None),
        ("return torch.tensor(self.x[i])", "/env/site-packages/zarr/core.py Array.__getitem__", "Zarr chunks"),
        ("x = self.x[:][i]", "/env/site-packages/zarr/core.py Array.__getitem__", None),
        ("x = scan.pixel_array", "/env/pydicom/pixels/decoders/rle.py _rle_decode_frame", "compressed DICOM pixels"),
        ("x = scan.pixel_array", "/env/pydicom/pixels/decoders/base.py Decoder.as_array", None),
        ("total = sum(values)", "/env/other.py helper", None),
    ],
)
def test_advice_needs_its_own_evidence(source, beneath, remedy):
    assert named(source, beneath) == remedy


@pytest.mark.parametrize(
    ("source", "beneath", "remedy"),
    [
        ("slide = tifffile.imread(path)", "/env/tifffile/tifffile.py imread", "a TIFF read whole"),
        ("x = np.load(self.paths[i])", "/env/numpy/lib/_format_impl.py read_array", "an array read whole"),
        ("scene = source.read()", "", "a file read whole"),
        ("episode = torch.load(path)", "/env/torch/serialization.py load", "a file read whole"),
        ("patch = augment(scene)", "", None),
    ],
)
def test_a_read_is_too_large_only_if_the_sample_keeps_little_of_it(source, beneath, remedy):
    assert named(source, beneath, KEEPS_LITTLE) == remedy and named(source, beneath) is None


def test_a_socket_is_the_network_unless_a_manager_is_behind_it():
    blocked = {"state": "blocked", "blocked_on": "a socket"}
    assert named("data = self.get(key)", **blocked) == "a network read"
    assert named("data = self.shared[key]", "/lib/multiprocessing/managers.py _callmethod", **blocked) is None


def test_monais_cache_is_only_for_transforms_that_it_would_keep():
    plain, cached = (f"/env/monai/data/dataset.py {kind}._transform" for kind in ("Dataset", "CacheDataset"))
    assert named(None, plain, REPEATED) == "MONAI's repeated transforms"
    assert named(None, plain) is None and named(None, cached, plain, REPEATED) is None


def test_advice_on_samples_is_not_given_for_work_that_is_done_once():
    assert named("row = self.table.iloc[0]", PANDAS, stage="startup") is None
