"""The Claude CLI."""

from ..exchange import Request


def unframe(request: Request) -> None:
    pass
