"""Keeps credentials out of a run, which people share.

No list of secrets' names or shapes can be complete. So each function here keeps what is known to be safe, and hides
all the rest. This module loads in the job's processes, and so uses only the standard library.
"""

import os
import re
import zlib
from collections.abc import Callable, Sequence

HIDDEN = "***"

# A plain name is made of pieces such as train, IMG, ApplyLipstick, n01440764 or mp4. A generated credential mixes
# cases and digits more often than that, or runs longer.
_WORD = r"[a-z]{1,14}(?:[A-Z][a-z]{2,13}){0,4}|(?:[A-Z][a-z]{2,13}){1,5}|[A-Z]{1,8}|[^\W\x00-\x7f]{1,32}"
_PIECE = rf"(?:{_WORD})?(?:[0-9]{{1,12}}[a-z]{{0,2}})?"
_PLAIN_NAME = re.compile(rf"{_PIECE}(?:[-_.]{_PIECE})*")
_PLAIN_PATH = re.compile(rf"{_PIECE}(?:[-_./]{_PIECE})*")
_EXTENSION = re.compile(r"\.(?:[a-z]{1,4}[0-9]?|[A-Z]{1,4})\Z")
_URL = re.compile(r"([a-z][a-z0-9+]{0,15}://)(?:[^/?#]*@)?([^/?#]*?)(:[0-9]{1,5})?(/[^?#]*)?([?#].*)?", re.DOTALL)
_ORDINARY_FILE_NAME = re.compile(r"[\w .,+()\[\]~-]*|\w+=[0-9.-]{1,10}")

_NUMBER = r"[-+]?(?:[0-9]{1,9}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})(?:e[-+]?[0-9]{1,2})?"
_SAFE_VALUE = re.compile(rf"(?i)true|false|none|null|-{{0,2}}|[\[(]?{_NUMBER}(?:[,:] ?{_NUMBER}){{0,15}}[\])]?")
_SUBCOMMANDS = {("accelerate", "launch"), *((tool, "run") for tool in ("uv", "poetry", "conda", "pixi", "dvc"))}
# A second line of defence: under such a name even a number is hidden, since it may be a PIN.
_NAMES_A_SECRET = re.compile(r"(?i)(?:token|secret|pass(?:word|wd|code|phrase)?|pwd?|pin|key|otp|auth)\Z")


def is_plain_name(text: str) -> bool:
    return _PLAIN_NAME.fullmatch(text) is not None


def safe_command(command: Sequence[str], exists: Callable[[str], bool] = os.path.exists) -> list[str]:
    """Keeps options' names, numbers, truth values, programs, the module after -m, and paths that exist."""
    shown: list[str] = []
    for previous, word in zip(["", *command], command, strict=False):
        if previous.startswith("-") and "=" not in previous and _NAMES_A_SECRET.search(previous):
            shown.append(_safe_option(word, exists) if word.startswith("--") else HIDDEN)
        elif _is_safe_value(word, exists) or _names_a_program(previous, word):
            shown.append(word)
        else:
            shown.append(_safe_option(word, exists))
    return shown


def _is_safe_value(text: str, exists: Callable[[str], bool]) -> bool:
    is_a_file = all(map(_ORDINARY_FILE_NAME.fullmatch, text.split("/"))) and exists(text)
    return is_a_file or _SAFE_VALUE.fullmatch(text) is not None


def _names_a_program(previous: str, word: str) -> bool:
    if not is_plain_name(word):
        return False
    is_on_the_path = any(os.path.isfile(os.path.join(folder, word)) for folder in os.get_exec_path())
    return is_on_the_path or previous == "-m" or (os.path.basename(previous), word) in _SUBCOMMANDS


def _safe_option(word: str, exists: Callable[[str], bool]) -> str:
    """Of --name, --name=value, name=value, or -x with its value attached."""
    if re.match(r"-[A-Za-z][^=]", word):
        return word[:2] + HIDDEN
    name, equals, value = word.partition("=")
    is_named = name.startswith("-") or value.strip("=")  # base64 ends in equals signs
    if not (is_named and _PLAIN_PATH.fullmatch(name.lstrip("+~"))):
        return HIDDEN
    return (
        word
        if not equals or (_is_safe_value(value, exists) and not _NAMES_A_SECRET.search(name))
        else f"{name}={HIDDEN}"
    )


def safe_path(path: str) -> str:
    """Of a file that a thread is using. A cache may name its files after signed URLs, so only plain names are kept."""
    *folders, name = path.partition("?")[0].split("/")
    return "/".join([*(each if _ORDINARY_FILE_NAME.fullmatch(each) else HIDDEN for each in folders), _safe_name(name)])


def safe_key(key: str) -> str:
    """Of a name, path or URL that may or may not exist. Plain names are kept, and a URL's login and query are not."""
    if _PLAIN_PATH.fullmatch(key):
        return key
    scheme, host, port, path, query = url.groups("") if (url := _URL.fullmatch(key)) else ("", "", "", key, "")
    if "@" in path + query and ":" in host + port:  # it may be a password with a slash in it
        return scheme + _safe_name(key)
    return scheme + _safe_name(host) + port + "/".join(map(_safe_name, path.split("/"))) + (query and f"?{HIDDEN}")


def _safe_name(name: str) -> str:
    """A short checksum stands for one that is not plain, so that samples can still be told apart."""
    extension = _EXTENSION.search(name)
    if is_plain_name(name.replace(" ", "_") if extension else name):
        return name
    return f"#{zlib.crc32(name.encode(errors='replace')) & 0xFFFFFF:06x}{extension[0] if extension else ''}"


def safe_label(label: str) -> str:
    """Of text that the user wrote in order to see it in the report. Only the URLs in it are changed."""
    return re.sub(r"[a-z][a-z0-9+]*://\S+", lambda url: safe_key(url[0]), label) if "://" in label else label


def safe_message(message: str) -> str:
    """Of an error that one of our own probes met, whose message may quote the program's values."""
    return " ".join(word if is_plain_name(word.strip("'\"():,")) else HIDDEN for word in message.split())
