"""`fusionpy reload`."""

import json

import click

from fusionpy.cli.node import ask_all, is_for_volumes, node_options, report, report_each, rows_of, tell_all, warn
from fusionpy.errors import printable
from fusionpy.server.reloading import Changes


@click.command()
@node_options
def reload(state_dir: str | None, as_json: bool) -> int:
    """Have each server on this node read its file again. One whose file has a fault changes nothing."""
    answers = tell_all(state_dir, "reload", {})
    for problem in rows_of(ask_all(state_dir, "smb.problems", {}), "problems"):
        warn(f"{problem['path']} (SMB): {problem['problem']}; {problem['remedy']}")
    if as_json and is_for_volumes(state_dir, answers):
        for answer in answers:
            answer |= answer.pop("result", {})
        return report(answers, True, lambda _: [])
    if as_json:
        return report_each(state_dir, answers, lambda answer: [json.dumps(answer["result"])])
    return report_each(state_dir, answers, lambda answer: [printable(f"Reloaded: {Changes(**answer['result'])}.")])
