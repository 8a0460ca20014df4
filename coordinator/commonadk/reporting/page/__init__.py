"""A run as one page, with no script and nothing to fetch."""

from .render import page_of

__all__ = ["page_of"]
