"""Printing a rendered report."""

import click

from jobgpu.report.terminal import Style


def print_page(text: str, format: str, style: Style) -> None:
    """Only text is for the terminal. The other formats are UTF-8 in every locale."""
    click.echo(text if format == "text" else text.encode(), nl=False, color=style.colour)
