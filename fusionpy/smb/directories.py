"""Where the private Samba keeps its files. All of it blocks.

Samba's configuration names only paths in the run directory, whose own name is plain. Symbolic links lead from there
to the state directory and the exports, so that no character of their paths is taken for syntax.
"""

import hashlib
import os
import shutil
from pathlib import Path

from fusionpy.errors import StartupError

RUN_DIRECTORY = Path("/run/fusionpy")


def digest(text: str | bytes) -> str:
    return hashlib.blake2b(os.fsencode(text), digest_size=8).hexdigest()


class Directories:
    def __init__(self, state_dir: str, run: Path | None = None) -> None:
        # Passwords and the domain's secrets, which move with the state directory.
        self.lasting = Path(state_dir, "smb")
        self.run = run or RUN_DIRECTORY / f"smb-{digest(os.path.realpath(state_dir))}"
        self.config_file = self.run / "smb.conf"
        self.state = self.run / "state"
        self.gate = self.run / "gate"
        self.gate_client = self.run / "gate_client.py"

    def make(self) -> None:
        """In place of what an earlier server has left in the run directory. Raises StartupError."""
        try:
            self.remove()
            self.lasting.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.lasting.mkdir(0o700, exist_ok=True)
            # Users' processes go through these, whatever the umask.
            for directory in (RUN_DIRECTORY, self.run, *(self.run / name for name in ("shares", "lock", "cache"))):
                directory.mkdir(exist_ok=True)
                directory.chmod(0o755)
            (self.run / "private").mkdir(0o700)
            self.state.symlink_to(self.lasting)
            # The rest of that directory is sockets, which a full volume must not keep from being made.
            (self.run / "private" / "secrets.tdb").symlink_to(self.lasting / "secrets.tdb")
            shutil.copyfile(Path(__file__).with_name(self.gate_client.name), self.gate_client)
            self.gate_client.chmod(0o644)
        except OSError as error:
            raise StartupError(f"smb: cannot make {error.filename}: {error.strerror}") from None

    def remove(self) -> None:
        shutil.rmtree(self.run, ignore_errors=True)

    def link_to(self, directory: str | os.PathLike[str]) -> Path:
        """A plain path for it."""
        link = self.run / "shares" / digest(os.fspath(directory))
        if not link.is_symlink():
            link.symlink_to(directory)
        return link

    def write_config(self, text: str) -> None:
        draft = self.config_file.with_suffix(".new")
        # It holds the secret of the audit log's entries.
        draft.touch(0o600)
        draft.write_text(text, "utf-8")
        draft.replace(self.config_file)
