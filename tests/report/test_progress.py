import io
import threading

import pytest

from looptrace.report.progress import progress


class Stream(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty = lambda: is_terminal
        self.flushed = threading.Event()
        self.flush = self.flushed.set


def test_a_quick_step_says_nothing(capsys):
    with progress("writing", patience_s=600):
        pass
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(("is_terminal", "ending"), [(False, "writing...\n"), (True, " s\r\x1b[K")])
def test_a_slow_step_speaks_before_it_ends_and_leaves_a_terminal_clean(monkeypatch, is_terminal, ending):
    monkeypatch.setattr("sys.stderr", stream := Stream(is_terminal))
    with progress("writing", patience_s=0):
        stream.flushed.wait()
    assert "looptrace: writing..." in stream.getvalue() and stream.getvalue().endswith(ending)
