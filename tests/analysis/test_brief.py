"""The one-screen verdict, in the terminal and in Markdown."""

import io
import re

import pytest
from commands import flat, looptrace
from constructed import Job, Run, in_step, run_of, steady
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from profiles import summarized

from looptrace.report.brief import brief_of
from looptrace.report.markdown import render_markdown
from looptrace.report.terminal import print_summary

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return run_of(tmp_path_factory.mktemp("run"), blocked=steady(10), step=steady(7), batches=100).save()


@pytest.fixture(scope="module")
def summary(folder):
    return summarized(folder)


@pytest.fixture(autouse=True)
def _narrow(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def shown(summary):
    print_summary(summary, "report.html", terminal := io.StringIO())
    return terminal.getvalue()


def tokens(markdown):
    return [part for block in GITHUB.parse(markdown) for part in (block, *(block.children or ()))]


def as_read(markdown):
    return "".join(token.content for token in tokens(markdown) if token.type in ("text", "code_inline"))


def test_it_fits_one_screen(summary):
    assert len(shown(summary).splitlines()) <= 24


def test_the_terminal_and_markdown_say_the_same(folder, summary):
    brief, markdown = brief_of(summary), looptrace("export", folder, "--format", "markdown").stdout
    [loader] = brief.loaders
    changes = [part for change in brief.changes for part in (change.text, change.outcome, *change.caveats)]
    assert changes
    for sentence in brief.verdict, *loader.figures, loader.headline, loader.explanation, *changes:
        assert sentence in flat(shown(summary)) and sentence in as_read(markdown)


def test_a_failure_in_any_loader_comes_before_advice_on_speed(summary):
    [first] = summary["loaders"]
    plain = {"place": None, "advice": "Look.", "changes_data": False, "is_certain": True}
    hazard = {**plain, "id": "duplicate-samples", "kind": "hazard", "message": "Seen twice."}
    failure = {**plain, "id": "worker-died", "kind": "failure", "message": "It died."}
    second = {**first, "id": 1, "name": "Other", "wait_fraction": 0, "findings": [*first["findings"], hazard, failure]}
    troubled = {**summary, "loaders": [first, second], "exit_status": 1}
    for text in flat(shown(troubled)), render_markdown(troubled):
        places = [text.index(words) for words in ("exit status 1", "It died.", "Seen twice.", "will help")]
        assert places == sorted(places)


def test_ranks_that_behave_alike_are_said_once(tmp_path):
    jobs = in_step(*(Job(rank=rank, blocked=steady(10)) for rank in range(4)))
    assert shown(summarized(Run(tmp_path, *jobs).save())).count("will help") == 1


@given(st.text("a_*`[]()<>|~&$!#@:/\\ b;", min_size=1, max_size=20).map("x{}x".format))
def test_a_name_stays_text_in_markdown(summary, name):
    [loader] = summary["loaders"]
    markdown = render_markdown({**summary, "loaders": [{**loader, "name": name}]})
    assert name in as_read(markdown).replace("\N{ZERO WIDTH SPACE}", "")
    assert [token.type for token in tokens(markdown)] == [token.type for token in tokens(render_markdown(summary))]
    assert not re.search(r"@\w", as_read(markdown))


def test_the_quickest_cure_comes_first_and_the_others_follow(tmp_path):
    run = run_of(tmp_path, epochs=6, batches=10, start_up=500, blocked=steady(0.05), step=steady(5))
    first, *rest = brief_of(run.summary()).changes
    assert first.text == "Set num_workers=0 in the DataLoader at train.py:7."
    assert any("persistent_workers=True" in change.text for change in rest)


def test_very_many_loaders_with_the_same_faults_fit_one_screen(summary):
    [first] = summary["loaders"]
    hazard = {"id": "cache-lost", "kind": "hazard", "message": "It is lost.", "advice": "Keep it."}
    findings = [*first["findings"], {**hazard, "place": None, "changes_data": False, "is_certain": True}]
    loaders = [{**first, "id": n, "name": f"Case{n}", "seconds": 0.01, "findings": findings} for n in range(200)]
    text = shown({**summary, "loaders": loaders, "notes": [f"{x['name']}: It has no workers." for x in loaders]})
    assert len(text.splitlines()) <= 36 and flat(text).count("It is lost.") == flat(text).count("has no workers") == 1
