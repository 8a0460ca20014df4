"""The manual's pages and schemas that come from the code. `make reference` writes them."""

import functools
import json
import typing

import typer
from pydantic import BaseModel

from commonadk.cli import app
from commonadk.cli.commands import SECTIONS
from commonadk.evals.cases import Cases, ExpectedCall
from commonadk.project.config import AgentConfig, InteractionGraph, ProjectConfig, Target
from commonadk.project.schemas.editor import MODELS, descriptions_of, editor_schema
from commonadk.scripted.script import Script

from .capabilities import GENERATED
from .machine import CHECKOUT

FOLDER = CHECKOUT / "docs/reference"
_FILES = {
    "config.yaml": ProjectConfig,
    "interactions.yaml": InteractionGraph,
    "agent-config.yaml": AgentConfig,
    "A script": Script,
    "A file of cases": Cases,
}
_DESCRIBED_ELSEWHERE = {("AgentConfig", "compaction"), ("Case", "turns"), ("Case", "canned"), ("Expect", "agents")}
_SHARED_BY = 5  # an option that so many commands have is described once


@functools.cache
def commands():
    """By their whole names, such as "runs show"."""
    top, found = typer.main.get_command(app), {}
    for name in top.list_commands(None):
        command = top.get_command(None, name)
        inner = {f"{name} {part}": each for part, each in getattr(command, "commands", {}).items()}
        found |= inner or {name: command}
    return found


def examples_of(command):
    return [line.strip() for line in command.help.partition("Examples:\n")[2].splitlines()]


def files():
    """What each should hold, by its path."""
    pages = {FOLDER / "commands.md": _commands(), FOLDER / "keys.md": _keys()}
    made = {path: GENERATED.sub(lambda _, text=text: text, path.read_text()) for path, text in pages.items()}
    return made | {FOLDER / f"schemas/{name}.json": json.dumps(editor_schema(name), indent=2) + "\n" for name in MODELS}


def _table(heads, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows))


def _commands():
    every = [_row(each) for command in commands().values() for each in command.params]
    shared = [row for row in dict.fromkeys(every) if every.count(row) >= _SHARED_BY]
    parts = ["## Shared arguments and options", _table(("argument or option", "meaning"), shared)]
    for section, names in SECTIONS.items():
        parts.append(f"## {section}")
        for name, command in ((name, each) for name, each in commands().items() if name.split()[0] in names):
            rows = [_row(each) for each in command.params]
            usage = [each.metavar if each.required else f"[{each.metavar}]" for each in _arguments(command)]
            parts += [f"### {name}", f"`{' '.join(['commonadk', name, *usage])}`"]
            parts += [" ".join(command.help.partition("Examples:")[0].split())]
            parts += ["\n".join(["```sh", *examples_of(command), "```"])]
            if own := [row for row in rows if row not in shared]:
                parts.append(_table(("argument or option", "meaning"), own))
            if also := [row[0] for row in rows if row in shared and row[0].startswith("`-")]:
                parts.append(f"It {'also ' * bool(own)}takes {'; '.join(also)}.")
    return "\n\n".join(parts) + "\n"


def _arguments(command):
    return [each for each in command.params if each.param_type_name == "argument"]


def _row(param):
    if param.param_type_name == "argument":
        return f"`{param.metavar}`", param.help
    value = "" if param.is_flag else f" {param.metavar}"
    default = f" The default is `{param.default}`." if param.default else ""
    default += f" The default is `${param.envvar}`." if param.envvar else ""
    return f"`{', '.join(sorted(param.opts, key=len))}{value}`", param.help + default


def _keys():
    tables = (
        f"## {title}\n\n{_table(('key', 'default', 'meaning'), _key_rows(model))}" for title, model in _FILES.items()
    )
    return "\n\n".join(tables) + "\n"


def _key_rows(model, prefix=""):
    described = descriptions_of(model)
    for name, field in model.model_fields.items():
        key, default = field.alias or name, field.default
        is_empty = default in (None, "", [], {}) or isinstance(default, BaseModel)
        shown = "required" if field.is_required() else "" if is_empty else f"`{json.dumps(default).strip(chr(34))}`"
        choices = ", ".join(f"`{choice}`" for choice in _choices(field.annotation))
        yield f"`{prefix}{key}`", shown, described[key] + f" Values: {choices}." * bool(choices)
        annotation = dict[str, Target] if (model, key) == (AgentConfig, "targets") else field.annotation
        for path, inner in _sections(annotation):
            if (model.__name__, key) not in _DESCRIBED_ELSEWHERE and inner not in (model, ExpectedCall):
                yield from _key_rows(inner, f"{prefix}{key}{path}.")


def _choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return typing.get_args(annotation)
    return [choice for part in typing.get_args(annotation) for choice in _choices(part)]


def _sections(annotation, path=""):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield path, annotation
    for part in typing.get_args(annotation):
        yield from _sections(part, path + {list: "[]", dict: ".NAME"}.get(typing.get_origin(annotation), ""))


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
