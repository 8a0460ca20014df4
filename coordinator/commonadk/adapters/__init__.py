"""Builds an SDK's own objects in this process. See docs/native.md."""

from ..environments.runtimes import RUNTIMES, get_runtime
from .base import BaseAdapter

__all__ = ["BaseAdapter", "get_adapter", "known_targets"]


def known_targets() -> list[str]:
    """Those that have native objects."""
    return sorted(name for name, runtime in RUNTIMES.items() if runtime.builds_graphs)


def get_adapter(target: str) -> BaseAdapter:
    """Raises ValueError for a target that is not one of those, and ImportError if its SDK is not installed here."""
    from .local import Adapter

    return Adapter(get_runtime(target))
