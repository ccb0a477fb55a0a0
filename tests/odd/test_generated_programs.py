import pytest
from compare import differences


@pytest.mark.needs("torch")
def test_generated_programs_do_the_same_traced_and_untraced(tmp_path):
    assert differences(0, 30, tmp_path) == []
    outputs = [path.read_text() for path in (tmp_path / "traced").iterdir()]
    assert all("random state:" in text for text in outputs)
    assert {text.split()[-1] for text in outputs} == {"0", "1", "3"}, "some end well, some raise and some exit"
