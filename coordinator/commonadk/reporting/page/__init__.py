"""The views of a run. They make one page with no script and nothing to fetch, and the console shows them too."""

from .render import page_of

__all__ = ["page_of"]
