"""Which files outside site-packages are a library's."""

import pytest

from looptrace.installs import library_folder
from looptrace.packages import package_of, short_path

PUBLISHED = 'classifiers = ["Programming Language :: Python :: 3"]'
FILES = {
    "target/pillow-1.dist-info/RECORD": "PIL/Image.py,sha256=x,1\nsix.py,,\nnvidia/dali/ops.py,,\n",
    "clones/fastload/pyproject.toml": PUBLISHED,
    "clones/private/pyproject.toml": "",
    "work/.git/HEAD": "",
    "work/packages/ours/pyproject.toml": PUBLISHED,
    "work/third_party/theirs/.git": "",
    "work/third_party/theirs/setup.py": PUBLISHED,
}


@pytest.mark.parametrize(
    ("folder", "file", "is_a_library"),
    [
        ("target/PIL", "Image.py", True),
        ("target/nvidia/dali", "ops.py", True),
        ("target/mine", "data.py", False),
        ("clones/fastload/src/fastload", "io/read.py", True),
        ("clones/private/private", "data.py", False),
        ("work/packages/ours/ours", "data.py", False),
        ("work/third_party/theirs/theirs", "data.py", True),
        ("work/ultralytics", "data/base.py", True),
        ("work/datasets", "coco.py", False),
    ],
)
def test_whose_package_it_is(tmp_path, folder, file, is_a_library):
    for name, text in {**FILES, f"{folder}/__init__.py": ""}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert bool(library_folder(str(tmp_path / folder / file), [str(tmp_path / "work/train.py")])) == is_a_library


def test_a_recorded_folder_names_its_files_as_site_packages_would():
    libraries = ["/opt/lib/litdata", "/opt/lib/six.py"]
    assert short_path("/opt/lib/litdata/streaming/reader.py", libraries) == "litdata/streaming/reader.py"
    found = [package_of(f"/opt/lib/{file}", libraries) for file in ("litdata/a.py", "six.py", "litdata_mine/a.py")]
    assert found == ["litdata", "six", None]
