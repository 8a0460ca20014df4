"""Writes the reference pages that come from the code: `make reference`."""

import functools

import typer

from commonadk.cli import app


@functools.cache
def commands():
    """By their whole names, such as "runs show"."""
    top, found = typer.main.get_command(app), {}
    for name in top.list_commands(None):
        command = top.get_command(None, name)
        found |= {f"{name} {inner}": each for inner, each in getattr(command, "commands", {}).items()} or {
            name: command
        }
    return found


def examples_of(command):
    return [line.strip() for line in command.help.partition("Examples:\n")[2].splitlines()]
