"""The list of commands. A command's module is imported only when it is named, which keeps `run` quick."""

import gc
import re
from importlib import import_module
from typing import Any, NamedTuple

import typer
from typer.core import TyperCommand, TyperGroup


class Group(NamedTuple):
    help: str
    commands: dict[str, str]


_RUNS = ("list", "show", "export", "resume", "approve", "deny", "answer", "cancel", "prune", "copy")
_ENV = ("sync", "lock", "matrix", "list", "prune")

SECTIONS: dict[str, dict[str, str | Group]] = {
    "Write a project": {
        "init": "author:init",
        "adopt": "author:adopt",
        "new": "author:new",
        "import": "author:import_",
        "validate": "validate:validate",
        "render": "author:render",
        "schema": "author:schema",
    },
    "Run it": {
        "run": "run:run",
        "chat": "chat:chat",
        "ui": "serve:ui",
        "runs": Group("See, export, carry on, decide and cancel runs.", {name: f"runs:{name}" for name in _RUNS}),
    },
    "Keep a fleet up": {
        "up": "fleet:up",
        "status": "fleet:status",
        "logs": "fleet:logs",
        "down": "fleet:down",
        "serve": "serve:serve",
        "users": Group("Say who may use the server.", {name: f"users:{name}" for name in ("add", "list", "revoke")}),
        "dockerfile": "author:dockerfile",
        "worker": "network:worker",
        "keys": Group(
            "Say which other machines may join the fleet.",
            {name: f"network:{name}" for name in ("add", "list", "revoke")},
        ),
    },
    "Test it": {"replay": "replay:replay", "eval": "evaluate:eval_", "compare": "compare:compare"},
    "Versions and runtimes": {
        "env": Group("Build, lock, list and prune the workers' environments.", {name: f"env:{name}" for name in _ENV}),
        "runtimes": "runtimes:runtimes",
        "conformance": "conformance:conformance",
        "scaffold-plugin": "author:scaffold_plugin",
    },
}
"""By the heading that help shows them under. Each is `module:function`."""

_SECTION_OF = {name: section for section, commands in SECTIONS.items() for name in commands}
_TEXT = re.compile(r"-|-\d*\.?\d+|-[^=]* .*", re.DOTALL)  # no flag is a number or has a space


class Commands(TyperGroup):
    """The top level. A command returns its exit status, or None for 0."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(_SECTION_OF)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in _SECTION_OF:  # typer suggests a spelling from `commands`
            self.commands = {name: _load(name) for name in _SECTION_OF}
            return None
        return _load(cmd_name)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """`--verbose` may stand anywhere."""
        end = args.index("--") if "--" in args else len(args)
        others = [arg for arg in args[:end] if arg != "--verbose"]
        return super().parse_args(ctx, ["--verbose"] * (len(others) < end) + others + args[end:])

    def invoke(self, ctx: Any) -> None:
        raise typer.Exit(super().invoke(ctx) or 0)


class Command(TyperCommand):
    """Reads three things otherwise than typer's parser would.

    A prompt such as "-5 degrees: is that cold?" is text and no row of flags. `--html` may go without its file. And
    in `--session --json`, as from an unset variable, the flag is not taken for the session's id.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = {flag: each for each in self.get_params(ctx) for flag in each.opts if flag.startswith("-")}
        with_value = {flag for flag, each in options.items() if not getattr(each, "is_flag", False)}
        flags, texts, rest = [], [], args[::-1]
        while rest and (arg := rest.pop()) != "--":
            if arg in with_value and rest and rest[-1].partition("=")[0] not in (*options, "--"):
                flags += [arg, rest.pop()]
            elif arg == "--html":
                flags.append("--html=")
            elif arg in with_value and not ctx.resilient_parsing:
                ctx.fail(f"Option '{arg}' requires an argument.")
            elif arg.startswith("-") and not _TEXT.fullmatch(arg):
                flags.append(arg)
            else:
                texts.append(arg)
        return super().parse_args(ctx, [*flags, "--", *texts, *rest[::-1]])

    def invoke(self, ctx: Any) -> Any:
        if not gc.isenabled():  # see commonadk/__main__.py
            gc.freeze()
            gc.enable()
        return super().invoke(ctx)


def _load(name: str) -> Any:
    section = _SECTION_OF[name]
    if isinstance(entry := SECTIONS[section][name], Group):
        app = typer.Typer(name=name, help=entry.help, add_completion=False, no_args_is_help=True)
        for inner, place in entry.commands.items():
            app.command(inner, cls=Command)(_function(place))
    else:
        app = typer.Typer(add_completion=False)
        app.command(name, cls=Command)(_function(entry))
    command: Any = typer.main.get_command(app)
    command.rich_help_panel = section
    return command


def _function(place: str) -> Any:
    module, name = place.split(":")
    return getattr(import_module(f".{module}", __package__), "list_" if name == "list" else name)
