"""What is kept of command lines, keys, paths and source, and what is not."""

import base64
import random
import string
import sys
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from looptrace.redaction import safe_command, safe_key, safe_label, safe_message, safe_path
from looptrace.reduce.source_lines import quotable


def credentials(seed):
    """Of the shapes that services hand out."""
    rng = random.Random(seed)
    mixed = "".join(rng.choices(string.ascii_letters + string.digits, k=32))
    return [
        f"hf_{mixed}",
        rng.randbytes(20).hex(),
        "AKIA" + "".join(rng.choices(string.ascii_uppercase + string.digits, k=16)),
        base64.urlsafe_b64encode(rng.randbytes(25)).decode(),
        uuid.UUID(int=rng.getrandbits(128)).hex,
    ]


@given(st.integers(0, 10**6))
def test_no_credential_survives_wherever_it_stands(seed):
    for secret in credentials(seed):
        command = [secret, f"--x={secret}", "--x", secret, f"-p{secret}", f"a.b={secret}", f'{{"k": "{secret}"}}']
        keys = [
            secret,
            f"https://me:{secret}@host/a.jpg",
            f"s3://b/{secret}/a.jpg",
            f"http://h/a?s={secret}",
            f"a b {secret}",
        ]
        source = f'get("{secret}", f"{{x}}{secret}", b"{secret}", table["{secret}"], ["{secret}"])  # {secret}\n'
        kept = [*safe_command(command), *map(safe_key, keys), quotable(source, 1), safe_message(f"no key '{secret}'")]
        kept += safe_path(f"/cache/{secret}.jpg"), safe_path(f"/cache/s={secret}/a"), safe_label(f"get {keys[3]}")
        assert [text for text in kept if secret[4:20] in text] == []


def test_a_command_keeps_what_cannot_be_a_credential(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "base.yaml").touch()
    command = [sys.executable, "-m", "package.train", "--lr", "3e-4", "--amp", "--config=base.yaml", "-b", "32"]
    command += ["+model.depth=50", "--sizes", "[224,224]", "--shuffle=True", "--max-tokens", "512", "--", "sh"]
    assert safe_command(command) == command


@pytest.mark.parametrize(
    ("words", "kept"),
    [
        (["--login", "swordfish"], ["--login", "***"]),
        (["--pin", "1234", "db.password=1234"], ["--pin", "***", "db.password=***"]),
        (["--account", "12345678901234"], ["--account", "***"]),
        (["--use-key", "--fast"], ["--use-key", "--fast"]),
        (["sh", "-c", "train --token x"], ["sh", "-c", "***"]),
    ],
)
def test_any_other_word_is_hidden(words, kept):
    assert safe_command(words) == kept


@pytest.mark.parametrize(
    "key",
    [
        "train/n01440764/n01440764_10026.JPEG",
        "v_ApplyEyeMakeup_g01_c01.avi",
        "103-1240-0000",
        "s3://data/shard-0001.tar",
        "my cat.jpg",
    ],
)
def test_a_plain_key_is_kept(key):
    assert safe_key(key) == key


@pytest.mark.parametrize("url", ["https://h/a.jpg?to=a@b.com/tuna", "https://me:a/tuna/b@h/a", "ftp://me:12/tuna@h"])
def test_an_at_sign_does_not_move_the_host(url):
    assert "tuna" not in safe_key(url)
    assert safe_key("https://h/cat@2x.png") != safe_key("https://h/dog@2x.png")


def test_strings_nested_as_only_a_newer_python_allows_are_not_quoted():
    assert "tuna" not in (quotable('get(f"{getenv("TOKEN", "tuna")}")\n', 1) or "")


def test_keys_that_are_hidden_can_still_be_told_apart():
    assert safe_key("https://me:pw@host:80/3.jpg?sig=abc") == "https://host:80/3.jpg?***"
    hidden = {safe_key(f"clips/{secret}.mp4") for seed in range(20) for secret in credentials(seed)}
    assert len(hidden) == 100 and all(key.startswith("clips/#") and key.endswith(".mp4") for key in hidden)


@pytest.mark.parametrize(
    ("source", "line", "quoted"),
    [
        ('x = Image.open(row["image"]).convert("RGB")\n', 1, 'x = Image.open(row["image"]).convert("RGB")'),
        ("login(user, 'swordfish', 12345678901)  # or 'tuna'\n", 1, "login(user, '***', ***)"),
        ('x = run("""\nswordfish\n""", 3)\n', 2, '"""***"""'),
        ('x = run("""\nswordfish""", 3)\n', 2, '"""***""", 3)'),
        ("x = 'never closed\n", 1, None),
    ],
)
def test_a_line_is_quoted_without_its_strings(source, line, quoted):
    assert quotable(source, line) == quoted
