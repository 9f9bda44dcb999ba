"""A writer for a kernel mount, which logs what was acknowledged, and its checker.

For `Guest.call`, so only the standard library may be imported here.
"""

import fcntl
import os
import select
import sys
import time


def content_of(number: int) -> bytes:
    return b"%07d\n" % number * (1, 600, 20000)[number % 3]


def write_until_told(directory: str) -> dict:
    """Loops write, fsync, rename under a lock on `directory`/lock, until standard input ends.

    It prints "acknowledged N" after each file. Any error ends it, and so does a lost lock, whose file refuses writes.
    """
    lock = os.open(f"{directory}/lock", os.O_RDWR | os.O_CREAT, 0o666)
    fcntl.lockf(lock, fcntl.LOCK_EX)
    count, longest_pause, last = 0, 0.0, time.monotonic()
    while not select.select([sys.stdin], [], [], 0)[0]:
        with open(f"{directory}/draft", "wb") as file:
            file.write(content_of(count))
            file.flush()
            os.fsync(file.fileno())
        os.rename(f"{directory}/draft", f"{directory}/{count}")
        os.pwrite(lock, b"%07d" % count, 0)
        os.fsync(lock)
        print(f"acknowledged {count}")
        now = time.monotonic()
        count, longest_pause, last = count + 1, max(longest_pause, now - last), now
    return {"count": count, "longest_pause": longest_pause}


def read_until_told(directory: str, count: int) -> None:
    """Loops over the first `count` files with stat, listings and reads from the server. It prints each round."""
    rounds = 0
    while not select.select([sys.stdin], [], [], 0)[0]:
        assert sorted(map(int, os.listdir(directory))) == list(range(count))
        os.statvfs(directory)
        for number in range(count):
            assert os.stat(f"{directory}/{number}").st_size == len(content_of(number))
            with open(f"{directory}/{number}", "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                assert file.read() == content_of(number)
        print(f"acknowledged {rounds}")
        rounds += 1


def find_lost(directory: str, count: int) -> list[int]:
    """Which of the first `count` files are missing or not whole. Run it where no client's cache can answer."""

    def is_whole(number: int) -> bool:
        try:
            with open(f"{directory}/{number}", "rb") as file:
                return file.read() == content_of(number)
        except FileNotFoundError:
            return False

    return [number for number in range(count) if not is_whole(number)]
