"""Options that take a time."""

from datetime import UTC, datetime, timedelta

import click

from fusionpy.config.units import seconds_in


def read_time(context: click.Context, option: click.Parameter, text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        if (age := seconds_in(text)) is not None:
            return datetime.now(UTC) - timedelta(seconds=float(age))
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise click.BadParameter(f"'{text}' is not a time such as 2030-01-31, 2030-01-31T14:00Z, 90m or 7d") from None
