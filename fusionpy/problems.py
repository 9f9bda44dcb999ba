"""What a part of the server knows to be wrong with the directory that it writes to."""

import msgspec


class Problem(msgspec.Struct, frozen=True):
    """`status`, `doctor` and the metrics show it, and `health` that of a directory. The field names are public."""

    # That of the directory's health check, "state" or "audit", or else "snapshots" of the export at `path`.
    # Or "smb", of that export's share or of "Samba" as a whole, which may also be "refused".
    kind: str
    path: str
    # "full", "failed" or "hung", or else the warning "filling". For snapshots, "missed" or "dropped".
    state: str
    problem: str
    remedy: str

    @property
    def is_warning(self) -> bool:
        return self.state == "filling"
