"""Google's ADK."""

from ..exchange import Request


def unframe(request: Request) -> None:
    pass
