"""Seals what `--check-data` learns with a key that is never in a run, so that a run can be shared.

Any fingerprint that lets two runs be compared also lets a guess be tested, and a label has only a few values to guess.
So fingerprints are encrypted, with SHAKE-256 as the stream cipher and HMAC-SHA-256 against damage. This runs inside
the job, which may have nothing but the standard library.
"""

import base64
import contextlib
import hashlib
import hmac
import os
import zlib

from looptrace.errors import LooptraceError

KEY_VARIABLE = "LOOPTRACE_DATA_KEY"

_SHORTEST_KEY, _NONCE_SIZE, _TAG_SIZE = 16, 16, 32


def key_file() -> str:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.abspath(os.path.join(state, "looptrace", "data-key"))


def read_key(path: str) -> bytes:
    """From the environment, or else from the file."""
    source, secret = KEY_VARIABLE, os.fsencode(os.environ.get(KEY_VARIABLE, "")).strip()
    if not secret:
        try:
            with open(source := path, "rb") as file:
                secret = file.read().strip()
        except OSError as error:
            raise LooptraceError(
                f"cannot read the key for checking data, {path}: {error.strerror}. {KEY_VARIABLE} can hold it instead."
            ) from None
    if len(secret) < _SHORTEST_KEY:
        raise LooptraceError(
            f"the key in {source} is too short to be safe. Use {_SHORTEST_KEY} or more random letters."
        )
    return hashlib.sha256(secret).digest()


def prepare_key() -> str:
    """Makes the user's key if there is none yet, as other launchers may be doing. Returns the path for `read_key`."""
    path = key_file()
    if not (os.environ.get(KEY_VARIABLE, "").strip() or os.path.exists(path)):
        draft = f"{path}.{os.urandom(8).hex()}"
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
                file.write(os.urandom(32).hex() + "\n")
            with contextlib.suppress(FileExistsError):
                os.link(draft, path)
            os.unlink(draft)
        except OSError as error:
            raise LooptraceError(
                f"cannot make a key for checking data in {path}: {error.strerror}. Set {KEY_VARIABLE} to a long "
                "random secret, the same for every run that you will compare."
            ) from None
    read_key(path)
    return path


def seal(key: bytes, content: bytes) -> str:
    nonce = os.urandom(_NONCE_SIZE)
    body = nonce + _with_keystream(key, nonce, zlib.compress(content, 1))
    return base64.b64encode(hmac.digest(key, body, "sha256") + body).decode()


def unseal(key: bytes, sealed: str) -> bytes | None:
    """None if it was sealed with another key, or has been damaged."""
    try:
        whole = base64.b64decode(sealed)
    except ValueError:
        return None
    tag, body = whole[:_TAG_SIZE], whole[_TAG_SIZE:]
    if not hmac.compare_digest(tag, hmac.digest(key, body, "sha256")):
        return None
    return zlib.decompress(_with_keystream(key, body[:_NONCE_SIZE], body[_NONCE_SIZE:]))


def _with_keystream(key: bytes, nonce: bytes, data: bytes) -> bytes:
    stream = hashlib.shake_256(b"looptrace data check" + key + nonce).digest(len(data))
    return (int.from_bytes(data, "little") ^ int.from_bytes(stream, "little")).to_bytes(len(data), "little")
