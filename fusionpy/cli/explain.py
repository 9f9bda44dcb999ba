"""`fusionpy explain`: says why a user can or cannot read and write a path."""

import os
from pathlib import Path, PurePosixPath

import click
import msgspec
from click.core import ParameterSource

from fusionpy.cli.control import ask, state_dir_option
from fusionpy.cli.paths import absolute
from fusionpy.config import Config, load_config
from fusionpy.config.checks import normal_path
from fusionpy.config.exports import FLAVORS, XPRTSEC_MODES
from fusionpy.errors import printable
from fusionpy.exports import explaining
from fusionpy.identity.accounts import IdentityError
from fusionpy.rpc.admission import Address, parse_address
from fusionpy.server import preflight
from fusionpy.xdr.constants import Flavor, Xprtsec


def _address(context: click.Context, parameter: click.Parameter, text: str | None) -> Address | None:
    try:
        return None if text is None else parse_address(text)
    except ValueError:
        raise click.BadParameter(f"'{text}' is not an IP address") from None


@click.command()
@click.argument("user")
@click.argument("path")
@click.option("--client", metavar="ADDRESS", callback=_address, help="The client's IP address.")
@click.option("--sec", type=click.Choice(FLAVORS), help="The mount's flavour.  [default: the first that is offered]")
@click.option("--xprtsec", type=click.Choice(XPRTSEC_MODES), default="none", help="The mount's TLS.  [default: none]")
@click.option("--unprivileged-port", is_flag=True, help="The client uses a TCP port from 1024 up, as with noresvport.")
@click.option("--config", "config_file", metavar="FILE", help="Use these settings, not those of the running server.")
@state_dir_option
def explain(
    user: str,
    path: str,
    client: Address | None,
    sec: str | None,
    xprtsec: str,
    unprivileged_port: bool,
    config_file: str | None,
    state_dir: str,
) -> None:
    """Say who USER is to the server, and what allows or denies reading and writing PATH.

    USER is a name, a uid or a Kerberos principal. PATH is the path on the server.
    """
    path = normal_path("PATH", absolute("PATH", path))
    flavor = None if sec is None else Flavor[sec.upper()]
    question = explaining.Question(
        user, PurePosixPath(path), client, flavor, not unprivileged_port, Xprtsec[xprtsec.upper()]
    )
    config = _settings(config_file, state_dir)
    preflight.check_capabilities()
    try:
        answer = explaining.explain(config, question)
    except IdentityError as error:
        raise click.ClickException(str(error)) from None
    verdicts = [("Read", explaining.describe(answer.read)), ("Write", explaining.describe(answer.write))]
    for label, text in [*answer.steps, *verdicts]:
        # As bytes, so that paths are exact in any locale.
        click.echo(os.fsencode(f"{label + ':':9}{printable(text)}"))


def _settings(config_file: str | None, state_dir: str) -> Config:
    if config_file is None:
        return msgspec.convert(ask(state_dir, "access.settings", {}), Config)
    if click.get_current_context().get_parameter_source("state_dir") is ParameterSource.COMMANDLINE:
        raise click.UsageError("give either --config or --state-dir")
    return load_config(Path(config_file))
