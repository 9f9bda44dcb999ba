"""`fusionpy quota`: sets, clears and lists a volume's quotas. It needs no running server."""

import contextlib
from collections.abc import Iterator

import click

from fusionpy.cli.paths import absolute
from fusionpy.cli.quota_report import Report
from fusionpy.config.units import lacks_unit, parse_size, parse_space
from fusionpy.errors import StartupError
from fusionpy.identity import accounts
from fusionpy.quota.quotas import LARGEST_ID, NO_LIMIT, Kind, Limits, QuotaError, Quotas
from fusionpy.vfs import projects, walking

_NONE = "none"
_MOST_FILES = 2**63 - 1

_path_argument = click.argument("path")
_user_option = click.option("--user", metavar="USER", help="This user's quota, on the whole volume. A name or a uid.")
_directory_option = click.option(
    "--folder", "is_directory", is_flag=True, help="The quota of PATH and all that is in it."
)
_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group(no_args_is_help=False)
def quota() -> None:
    """Set, clear and list the quotas of users and directories on XFS."""


@quota.command("set")
@_path_argument
@_user_option
@_directory_option
@click.option("--size", metavar="SIZE", help=f"The most space, such as 100GiB or 2TB, or {_NONE}.")
@click.option("--files", metavar="N", help=f"The most files and directories, or {_NONE}.")
@_json_option
def set_(path: str, user: str | None, is_directory: bool, size: str | None, files: str | None, as_json: bool) -> None:
    """Limit a user on the volume that holds PATH, or the directory PATH. A limit that is not given stays."""
    kind, limits = _kind_of(user, is_directory), Limits(_size_limit(size), _file_limit(files))
    if limits == Limits():
        raise click.UsageError("give --size, --files or both")
    uid = None if user is None else _uid_of(user)
    report = Report()
    with _quotas_at(path) as (quotas, directory):
        quotas.require(kind, enforced=True)
        if uid is not None:
            quotas.limit_user(uid, limits)
            report.add_user(quotas.read(kind, uid))
        else:
            _wait_for_turn(quotas)
            project, left_out = quotas.limit_directory(limits)
            report.add_directory(quotas.read(kind, project), walking.path_of(directory))
            if left_out:
                _warn(f"not counted: {left_out} of the symbolic links, special files and hard links that were there")
    report.show(as_json)


@quota.command()
@_path_argument
@_user_option
@_directory_option
def clear(path: str, user: str | None, is_directory: bool) -> None:
    """Remove the quota of a user on the volume that holds PATH, or that of the directory PATH."""
    kind = _kind_of(user, is_directory)
    uid = None if user is None else _uid_of(user)
    with _quotas_at(path) as (quotas, _):
        quotas.require(kind)
        if uid is not None:
            quotas.clear_user(uid)
        else:
            _wait_for_turn(quotas)
            quotas.clear_directory()


@quota.command("list")
@_path_argument
@_json_option
def list_(path: str, as_json: bool) -> None:
    """Show the use and the limits of users and directories on the volume that holds PATH."""
    report = Report()
    with _quotas_at(path) as (quotas, directory):
        quotas.require(*Kind)
        for kind in Kind:
            if quotas.is_counted(kind) and not quotas.is_enforced(kind):
                _warn(f"{kind.name.lower()} quotas are counted but not enforced on this volume")
        for user in quotas.read_all(Kind.USER):
            report.add_user(user)
        # A project with no files is that of a directory which has been removed.
        limited = {each.id: each for each in quotas.read_all(Kind.PROJECT) if each.used_files and each.has_limit}
        paths = projects.find_tops(directory, limited.keys())
        for project in sorted(limited, key=lambda project: (paths.get(project) or "~", project)):
            report.add_directory(limited[project], paths.get(project))
    report.show(as_json)


@contextlib.contextmanager
def _quotas_at(given: str) -> Iterator[tuple[Quotas, int]]:
    path = absolute("PATH", given)
    with working_in(path) as directory:
        yield Quotas(directory, path), directory


@contextlib.contextmanager
def working_in(path: str) -> Iterator[int]:
    """Opens the directory, and words any failure inside."""
    try:
        with walking.closing(_open(path)) as directory:
            yield directory
    except QuotaError as error:
        raise click.ClickException(str(error)) from None
    except PermissionError as error:
        raise click.ClickException(f"{path}: {error.strerror}; run as root (sudo)") from None
    except OSError as error:
        raise click.ClickException(f"{path}: {error.strerror}; put that right and run the command again") from None


def _wait_for_turn(quotas: Quotas) -> None:
    if not quotas.lock_directory(wait=False):
        _warn("waiting for another program, such as a server that is setting this directory's quota")
        quotas.lock_directory(wait=True)


def _open(path: str) -> int:
    try:
        return walking.open_directory(path)
    except FileNotFoundError:
        raise QuotaError(f"{path} does not exist; create it or correct the path") from None
    except NotADirectoryError:
        raise QuotaError(f"{path} is not a directory; give a directory") from None
    except walking.UntrustedLinkError as link:
        raise QuotaError(
            f"{link.path} is a symbolic link that uid {link.owner} controls; give the directory's real path"
        ) from None


def _kind_of(user: str | None, is_directory: bool) -> Kind:
    if (user is not None) == is_directory:
        raise click.UsageError("give either --user USER or --folder")
    return Kind.PROJECT if is_directory else Kind.USER


def _uid_of(user: str) -> int:
    """A uid need not be known to the directory: under AUTH_SYS its user can own files all the same."""
    if not user:
        raise click.UsageError("--user is empty; give a name or a uid")
    if user.isascii() and user.isdigit():
        return _number("--user", user, 0, LARGEST_ID)
    try:
        return accounts.user_id(user)
    except accounts.IdentityError as error:
        raise click.ClickException(f"{error}; check it with 'getent passwd', or give the uid") from None


def _size_limit(text: str | None) -> int | None:
    if text is None:
        return None
    if text == _NONE:
        return NO_LIMIT
    try:
        size = parse_space("--size", text) if lacks_unit(text) else parse_size("--size", text)
    except StartupError as error:
        raise click.UsageError(str(error)) from None
    if size == 0:
        raise click.UsageError(
            f"--size: to XFS 0 means no limit; give {_NONE} for that, or 1B to allow next to nothing"
        )
    return size


def _file_limit(text: str | None) -> int | None:
    if text is None:
        return None
    return NO_LIMIT if text == _NONE else _number("--files", text, 1, _MOST_FILES)


def _number(option: str, text: str, lowest: int, highest: int) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= len(str(highest)) and lowest <= int(text) <= highest):
        raise click.UsageError(f"{option}: expected a whole number from {lowest} to {highest}, not {text!r}")
    return int(text)


def _warn(text: str) -> None:
    click.echo(f"fusionpy: {text}", err=True)
