"""Users and groups of a test's own, for any process started with `NameService.environment`.

name_service.c stands in for the C library's NSS functions. Unlike nss_wrapper it can hang and fail, and sees
every change at once. Its questions have the form `getpwnam(alice)`; the others are getpwuid, getgrnam, getgrgid
and getgrouplist.
"""

import contextlib
import functools
import os
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from support.client.rpc import ALICE, BOB, NOBODY, PATIENCE, ROOT, User


@functools.cache
def _library() -> tuple[tempfile.TemporaryDirectory[str], str]:
    """The directory goes when the process ends."""
    directory = tempfile.TemporaryDirectory(prefix="fusionpy-nss-")
    os.chmod(directory.name, 0o755)  # Samba starts programs as its users.
    library = f"{directory.name}/name_service.so"
    options = ["-shared", "-fPIC", "-Wl,-soname,libnss_sss.so.2"]
    subprocess.run(["cc", *options, "-o", library, Path(__file__).with_suffix(".c")], check=True)
    return directory, library


class NameService:
    """Starts with root, nobody, alice and bob, each with a group of the same name."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._users: dict[str, tuple[int, int, str]] = {}
        self._groups: dict[int, tuple[str, set[str]]] = {}
        directory.mkdir(exist_ok=True)
        (directory / "questions").touch()
        for name, user in {"root": ROOT, "nobody": User(NOBODY, NOBODY), "alice": ALICE, "bob": BOB}.items():
            self.add_user(name, user)

    @property
    def environment(self) -> dict[str, str]:
        return {"LD_PRELOAD": _library()[1], "MOCK_NSS": str(self._directory)}

    def add_user(self, name: str, user: User, email: str = "") -> None:
        """Or replace one, with its memberships. Missing groups are made: the primary with the user's name."""
        self.add_users({name: user}, email)

    def add_users(self, users: dict[str, User], email: str = "") -> None:
        for _, members in self._groups.values():
            members.difference_update(users)
        for name, user in users.items():
            self._users[name] = (user.uid, user.gid, email)
            self._groups.setdefault(user.gid, (name, set()))
            for gid in user.groups:
                self._groups.setdefault(gid, (f"group{gid}", set()))[1].add(name)
        self._save()

    def remove_user(self, name: str) -> None:
        del self._users[name]
        self._save()

    def add_group(self, name: str, gid: int, members: Iterable[str] = ()) -> None:
        self._groups[gid] = (name, set(members))
        self._save()

    def hanging(self, *questions: str) -> contextlib.AbstractContextManager[None]:
        """Inside the block, questions that start like any of these, or else all, get no answer."""
        return self._fault("hang", questions)

    def failing(self, *questions: str) -> contextlib.AbstractContextManager[None]:
        return self._fault("fail", questions)

    def absent(self) -> contextlib.AbstractContextManager[None]:
        """Fail as a module does that finds no socket to its service."""
        return self._fault("absent", ())

    def dead(self, *questions: str) -> contextlib.AbstractContextManager[None]:
        """As with a dead SSSD, these questions, or else all, find nothing and report no error."""
        return self._fault("dead", ("endpwent", *(questions or ["get"])))

    @property
    def questions(self) -> list[str]:
        return os.fsdecode((self._directory / "questions").read_bytes()).split("\n")[:-1]

    def wait_for(self, question: str, times: int = 1) -> None:
        deadline = time.monotonic() + PATIENCE
        while self.questions.count(question) < times:
            assert time.monotonic() < deadline, f"nobody asked {question}"
            time.sleep(0.01)

    @contextlib.contextmanager
    def _fault(self, name: str, questions: Iterable[str]) -> Iterator[None]:
        self._write(name, questions or ["get"])
        try:
            yield
        finally:
            (self._directory / name).unlink()

    def _save(self) -> None:
        self._write("group", (f"{name}:x:{gid}:{','.join(members)}" for gid, (name, members) in self._groups.items()))
        self._write("passwd", (f"{name}:x:{uid}:{gid}:{email}:/:" for name, (uid, gid, email) in self._users.items()))

    def _write(self, name: str, lines: Iterable[str]) -> None:
        draft = self._directory / "draft"
        draft.write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))
        draft.replace(self._directory / name)
