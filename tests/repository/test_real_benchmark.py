"""How benchmarks/real tells a program's fix from other advice. No program is run."""

import pytest
from real.catalogue import Program, programs

SOURCE = '''"""A program."""
FIX = {fix!r}
def generate(data): pass
table = read_whole_table(cache=False)
row = table[index]
'''


def change(text="", place=None, **settings):
    return {"text": text, "place": place, "kind": "setting" if settings else "code", "settings": settings or None}


@pytest.mark.parametrize(
    ("fix", "listed", "is_the_fix"),
    [
        ({"settings": {"num_workers": 2}}, change(num_workers=3, prefetch_factor=4), True),
        ({"settings": {"num_workers": 2}}, change(num_workers=1), False),
        ({"settings": {"num_workers": 2}}, change("More num_workers will not help."), False),
        ({"settings": {"persistent_workers": True}}, change(num_workers=2), False),
        ({"lines": ["read_whole_table"]}, change(place="train.py:4"), True),
        ({"lines": ["read_whole_table"]}, change(place="train.py:5"), False),
        ({"lines": ["read_whole_table"]}, change(place="train.py:4", num_workers=2), False),
        ({"lines": ["read_whole_table"], "advice": "once"}, change("Speed it up.", "train.py:4"), False),
        ({"lines": ["read_whole_table"], "advice": "once"}, change("Read it once.", "train.py:4"), True),
        ({"advice": "cache="}, change("Pass cache=True."), True),
        ({"advice": "cache="}, change("Speed up `table = read_whole_table(cache=False)`."), False),
    ],
)
def test_a_change_is_the_fix_only_if_it_meets_all_that_is_declared(tmp_path, fix, listed, is_the_fix):
    (tmp_path / "train.py").write_text(SOURCE.format(fix=fix))
    assert Program(tmp_path / "train.py").is_fixed_by(listed) is is_the_fix


def test_a_program_may_name_the_extra_that_it_needs(tmp_path):
    (tmp_path / "plain.py").write_text(SOURCE.format(fix={}))
    (tmp_path / "other.py").write_text(SOURCE.format(fix={}) + 'EXTRA = "keras"')
    assert [Program(tmp_path / name).extra for name in ("plain.py", "other.py")] == [None, "keras"]


def test_every_program_declares_a_fix_that_empty_advice_does_not_meet():
    assert programs()
    assert [name for name, program in programs().items() if program.is_fixed_by(change())] == []
