"""The `fusionpy` command."""

import signal
import sys
from typing import NoReturn

import click

from fusionpy import __version__
from fusionpy.cli.audit import audit
from fusionpy.cli.bench import bench
from fusionpy.cli.clients import clients, evict
from fusionpy.cli.cluster import cluster
from fusionpy.cli.config import config
from fusionpy.cli.doctor import doctor
from fusionpy.cli.explain import explain
from fusionpy.cli.holdings import locks, opens
from fusionpy.cli.home import home
from fusionpy.cli.identity import identity
from fusionpy.cli.limit import limit
from fusionpy.cli.quota import quota
from fusionpy.cli.reload import reload
from fusionpy.cli.serve import serve
from fusionpy.cli.smb import smb
from fusionpy.cli.snapshot import snapshot
from fusionpy.cli.state import state
from fusionpy.cli.status import health, status
from fusionpy.cli.top import top
from fusionpy.cli.usage import usage
from fusionpy.errors import StartupError, printable

_RUNNING = [serve, reload, bench, config, explain, identity, limit, audit, quota, home, snapshot, smb, state, cluster]
_WATCHING = [doctor, status, health, top, usage, clients, opens, locks, evict]


@click.group(
    commands=[*_RUNNING, *_WATCHING],
    no_args_is_help=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="fusionpy %(version)s")
def command() -> None:
    """A user-space NFSv4.1 and 4.2 server over RDMA and TCP."""


def main() -> NoReturn:
    """Run the command. Every failure that a user can put right is one line on standard error."""
    try:
        sys.exit(command.main(prog_name="fusionpy", standalone_mode=False))
    except StartupError as error:
        _fail(str(error), 1)
    except click.UsageError as error:
        name = error.ctx.command_path if error.ctx else "fusionpy"
        _fail(f"{error.format_message().removesuffix('.')} (see '{name} --help')", error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except click.Abort:
        _fail("interrupted", 128 + signal.SIGINT)


def _fail(cause: str, exit_status: int) -> NoReturn:
    click.echo(f"fusionpy: {printable(cause)}", err=True)
    sys.exit(exit_status)
