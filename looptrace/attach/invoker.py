"""Under sudo we are root only so as to read the job. The files that we make belong to whoever asked."""

import contextlib
import os
import pwd
from collections.abc import Iterator


class Invoker:
    """The user who ran sudo. Without sudo, nothing here has any effect."""

    def __init__(self) -> None:
        ids = [os.environ.get(name, "") for name in ("SUDO_UID", "SUDO_GID")]
        self._is_another = os.geteuid() == 0 and all(map(str.isdecimal, ids))
        self._uid, self._gid = map(int, ids) if self._is_another else (0, 0)
        if self._is_another:
            with contextlib.suppress(KeyError):  # so that their next `looptrace open` finds this run
                user = pwd.getpwuid(self._uid)
                os.environ["HOME"] = user.pw_dir
                os.setgroups(os.getgrouplist(user.pw_name, self._gid))

    @contextlib.contextmanager
    def for_a_moment(self) -> Iterator[None]:
        if not self._is_another:
            yield
            return
        group = os.getegid()
        os.setegid(self._gid)
        os.seteuid(self._uid)
        try:
            yield
        finally:
            os.seteuid(0)
            os.setegid(group)

    def for_good(self) -> None:
        if self._is_another:
            os.setresgid(self._gid, self._gid, self._gid)
            os.setresuid(self._uid, self._uid, self._uid)
