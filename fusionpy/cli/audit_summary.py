"""The sentences of `fusionpy audit --summary`."""

from fusionpy.audit.searching import as_word, who_in
from fusionpy.audit.summing import Summary
from fusionpy.cli.tables import counted, size_text
from fusionpy.errors import printable

# Each record of these is about another name.
_VERBS_FOR_NAMES = {"create": "created", "link": "linked", "remove": "removed", "rename": "renamed"}
# These may come many times for one file.
_VERBS = {
    "open": "opened",
    "permissions": "changed the permissions of",
    "truncate": "set the size of",
    "times": "set the times of",
    "allocate": "allocated space in",
    "deallocate": "freed space in",
    "copy": "copied into",
    "xattr": "changed extended attributes of",
}
_SERVER_VERBS = {"start": "started", "reload": "reloaded", "stop": "stopped", "prune": "removed old records"}


def sentence(summary: Summary) -> str:
    """One line that is safe for a terminal."""
    if summary.export:
        machine = as_word(summary.address)
        if summary.client_host:
            machine = f"{as_word(summary.client_host)} ({machine})"
        if summary.protocol:
            machine += f" by {as_word(summary.protocol.upper())}"
        text = f"{as_word(who_in(summary) or summary.principal)} {_deed(summary)} from {machine}"
    elif summary.event == "lost":
        text = f"The server lost {counted(summary.count, 'record')}"
    else:
        text = f"The server {_SERVER_VERBS.get(summary.event) or as_word(summary.event)}{_times(summary)}"
    return printable(f"{text} {_when(summary)}")


def _deed(summary: Summary) -> str:
    place = f"under {as_word(summary.under)}" if summary.under else f"of unknown path in {as_word(summary.export)}"
    target = as_word(summary.path) if summary.path else f"files {place}"
    if not summary.is_success:
        verb = "was denied" if summary.event == "denied" else "failed at"
        error = "" if summary.result == "OK" else f" ({as_word(summary.result)})"
        return f"{verb} {as_word(summary.operation)}{error} on {target}{_times(summary)}"
    if summary.event == "io":
        return f"read {size_text(summary.bytes_read)} and wrote {size_text(summary.bytes_written)} in {target}"
    if summary.event in _VERBS_FOR_NAMES and not summary.path:
        return f"{_VERBS_FOR_NAMES[summary.event]} {_names(summary)} {place}"
    verb = _VERBS_FOR_NAMES.get(summary.event) or _VERBS.get(summary.event) or f"did {as_word(summary.event)} on"
    return f"{verb} {target}{_times(summary)}"


def _names(summary: Summary) -> str:
    files, directories = summary.count - summary.directories, summary.directories
    parts = {
        counted(files, "file"): files,
        f"{directories:,} director{'y' if directories == 1 else 'ies'}": directories,
    }
    return " and ".join(text for text, count in parts.items() if count)


def _times(summary: Summary) -> str:
    return f" {summary.count:,} times" if summary.count > 1 else ""


def _when(summary: Summary) -> str:
    first, last = (f"{time.astimezone():%Y-%m-%d %H:%M}" for time in (summary.first, summary.last))
    day = first.partition(" ")[0]
    return f"at {first}" if first == last else f"at {first} to {last.removeprefix(f'{day} ')}"
