"""Writes docs/cli.md and docs/settings.md from the code: `make docs`."""

import ast
import inspect
import itertools
import json
import typing
from pathlib import Path

import click
import msgspec

from jobgpu.cli import main
from jobgpu.config import Config

DOCS = Path(__file__).parents[1] / "docs"
_GENERATED = "<!-- Made by `make docs` from the code. -->"


def contexts(command=main, parent=None, name="jobgpu"):
    context = click.Context(
        command, parent, name, terminal_width=96, max_content_width=96, **command.context_settings
    )
    yield context
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from contexts(command.get_command(context, child), context, child)


def cli_page():
    parts = [
        f"# Commands\n\n{_GENERATED}\n\n"
        "The exit status is 0, 1 for a failure, or 2 for a wrong call. `run` has its command's.\n"
    ]
    parts += [f"## {each.command_path}\n\n```text\n{each.get_help()}\n```\n" for each in contexts()]
    return "\n".join(parts)


def descriptions(struct):
    body = ast.parse(inspect.getsource(struct)).body[0].body
    return {
        field.target.id: " ".join(text.value.value.split())
        for field, text in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def _struct_in(kind):
    if inspect.isclass(kind) and issubclass(kind, msgspec.Struct):
        return kind
    return next(filter(None, map(_struct_in, typing.get_args(kind))), None)


def tables(struct=Config, header=""):
    """Each table of the file: its header, its Struct and its plain settings."""
    fields = msgspec.structs.fields(struct)
    yield header, struct, [field for field in fields if not _struct_in(field.type)]
    for field in fields:
        if inner := _struct_in(field.type):
            path = f"{header.strip('[]')}.{field.encode_name}".lstrip(".")
            shape = {dict: "[{}.ID]", tuple: "[[{}]]"}.get(typing.get_origin(field.type), "[{}]")
            yield from tables(inner, shape.format(path))


def _default(field):
    if field.required:
        return "required"
    value = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    return "unset" if value is None else f"`{json.dumps(msgspec.to_builtins(value))}`"


def _choices(kind):
    if typing.get_origin(kind) is typing.Literal:
        return list(typing.get_args(kind))
    return [choice for each in typing.get_args(kind) for choice in _choices(each)]


def settings_page():
    lines = [
        f"# Settings\n\n{_GENERATED}\n",
        "One TOML file: `$JOBGPU_CONFIG`, or else `/etc/jobgpu/config.toml`. Everything has a",
        "default, and an unknown key is an error. The agent takes up changes by itself;",
        "`jobgpu serve` needs a restart.",
    ]
    for header, struct, fields in tables():
        lines += ["", f"## `{header}`", "", " ".join(struct.__doc__.split())] if header else []
        lines += ["", "| Setting | Default | Meaning |", "|---|---|---|"]
        for field in fields:
            text = descriptions(struct)[field.name].replace("|", "\\|")
            unsaid = [choice for choice in _choices(field.type) if f"`{choice}`" not in text]
            choices = ", ".join(f"`{choice}`" for choice in _choices(field.type))
            text += f" Values: {choices}." if unsaid else ""
            lines.append(f"| `{field.encode_name}` | {_default(field)} | {text} |")
    return "\n".join([*lines, ""])


PAGES = {"cli.md": cli_page, "settings.md": settings_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page())
