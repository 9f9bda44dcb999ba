"""Turns saved runs into Markdown tables and SVG charts."""

import argparse
import sys
from pathlib import Path
from typing import Any

from . import charts, page
from .guest import guest_tables
from .markdown import table
from .results import Results, load
from .tables import TABLES

CHART_DIRECTORY = "charts"


def describe(run: dict[str, Any]) -> list[object]:
    machine, commit, conditions = run["machine_info"], run["commit_info"], run.get("conditions", {})
    return [
        run["datetime"][:10],
        commit["id"][:7] + (", changed" if commit.get("dirty") else ""),
        machine["cpu"].get("brand_raw"),
        machine["cpu"].get("count"),
        machine["release"],
        *map(conditions.get, ("seconds", "file_mib", "direct_io", "ganesha")),
    ]


def table_blocks(results: Results) -> dict[str, str]:
    headings = ["Date", "Commit", "Processor", "Cores", "Linux"]
    headings += ["`--seconds`", "`--file-mib`", "Direct I/O loop", "Ganesha"]
    texts = {
        "runs": table(headings, [list(row) for row in dict.fromkeys(tuple(describe(run)) for run in results.runs)])
    }
    texts |= {name: make_table(results) for name, make_table in TABLES.items()} | guest_tables(results)
    return {name: text for name, text in texts.items() if text}


def print_blocks(texts: dict[str, str]) -> None:
    print(*(page.block(name, text) for name, text in texts.items()), sep="\n\n")


def update(path: Path, results: Results) -> None:
    old, texts = path.read_text(encoding="utf-8"), table_blocks(results)
    wanted = page.block_names(old)
    for name, (description, make_chart) in charts.CHARTS.items():
        if f"chart-{name}" in wanted and (figure := make_chart(results)):
            charts.save(figure, path.parent / CHART_DIRECTORY / f"{name}.svg")
            texts[f"chart-{name}"] = f"![{description}]({CHART_DIRECTORY}/{name}.svg)"
    path.write_text(page.rewrite(old, texts), encoding="utf-8")
    if kept := [name for name in wanted if name not in texts]:
        print(f"no results for these blocks, which are unchanged: {', '.join(kept)}", file=sys.stderr)
    if unused := {name: text for name, text in texts.items() if name not in wanted}:
        print("the page has no block for these results; compare its sentences with them:", file=sys.stderr)
        print_blocks(unused)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN.json", help="later files replace earlier figures")
    parser.add_argument("--page", type=Path, help="rewrite this page's marked blocks, instead of printing the tables")
    arguments = parser.parse_args()
    try:
        results = load(arguments.runs)
        if arguments.page:
            update(arguments.page, results)
        else:
            print_blocks(table_blocks(results))
    except (OSError, ValueError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
