"""`fusionpy smb`: who may sign in by SMB. It needs no running server."""

import contextlib
import json
import sys
from pathlib import Path

import click

from fusionpy.cli.control import NoServer, ask
from fusionpy.config import Config, load_config
from fusionpy.doctor.servers import INSTALLED_FILE
from fusionpy.errors import printable
from fusionpy.identity.accounts import IdentityError, user_by_name
from fusionpy.smb import accounts, domain

_config_option = click.option(
    "--config", "file", metavar="FILE", default=INSTALLED_FILE, show_default=True, help="The server's settings."
)


@click.group(no_args_is_help=False)
def smb() -> None:
    """Manage who may sign in by SMB."""


@smb.command()
@click.argument("user")
@_config_option
def add(user: str, file: str) -> None:
    """Give a user of this host an SMB password, or a new one.

    The password is asked for, or is the first line of the input.
    """
    config = _with_local_users(file)
    try:
        account = user_by_name(user)
    except IdentityError as error:
        raise click.ClickException(f"{error}; an SMB user needs an account that getent passwd shows") from None
    if account.uid == 0:
        raise click.ClickException(f"'{user}' is root, whom SMB never admits")
    password = _read_password(f"New SMB password of {printable(account.name)}", is_new=True)
    with accounts.workplace(config) as directories:
        accounts.set_password(directories, account.name, password)
    click.echo(f"Set the SMB password of {printable(account.name)}.")


@smb.command()
@click.argument("user")
@_config_option
def remove(user: str, file: str) -> None:
    """Take away a user's SMB password, and end their connections."""
    config = _with_local_users(file)
    with accounts.workplace(config) as directories:
        if (uid := accounts.local_users(directories).get(user)) is None:
            raise click.ClickException(f"'{user}' has no SMB password; see fusionpy smb list")
        accounts.remove_user(directories, user)
    with contextlib.suppress(NoServer):
        ask(config.state_dir, "smb.disconnect", {"uid": uid})
    click.echo(f"Removed the SMB password of {printable(user)}.")


@smb.command(name="list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@_config_option
def list_users(as_json: bool, file: str) -> None:
    """List the users who have an SMB password."""
    with accounts.workplace(_with_local_users(file)) as directories:
        users = [printable(name) for name in accounts.local_users(directories)]
    for line in [json.dumps({"users": users})] if as_json else users:
        click.echo(line)


@smb.command()
@click.argument("administrator")
@_config_option
def join(administrator: str, file: str) -> None:
    """Make the server's computer account in the Active Directory that smb.domain names.

    The administrator's password is asked for, or is the first line of the input.
    """
    config = load_config(Path(file))
    if config.smb.domain is None:
        raise click.ClickException(f'{file} names no domain; add an [smb] table with domain = "ad.example.org"')
    password = _read_password(f"Password of {printable(administrator)}", is_new=False)
    with accounts.workplace(config) as directories:
        domain.join(config.smb, directories, administrator, password)
    name = f"{config.smb.name.lower()}.{config.smb.domain}"
    click.echo(f"Joined {config.smb.domain}. For Kerberos, let {name} lead to the server's address in DNS.")


def _with_local_users(file: str) -> Config:
    config = load_config(Path(file))
    if config.smb.domain is not None:
        raise click.ClickException(f"{file} takes SMB users from {config.smb.domain}; manage them there")
    return config


def _read_password(prompt: str, is_new: bool) -> str:
    if sys.stdin.isatty():
        return str(click.prompt(prompt, hide_input=True, confirmation_prompt=is_new, err=True))
    if not (password := sys.stdin.readline().rstrip("\r\n")):
        raise click.ClickException("the password is empty; give it as the first line of the input")
    return password
