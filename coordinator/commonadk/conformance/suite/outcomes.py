"""What a check is evidence of, and the one outcome that pytest lacks."""

import pytest

checks = pytest.mark.checks


class Lacking(Exception):
    """The runtime does not claim this. Raise it after checking whatever happens instead."""


class OwnWay(Lacking):
    """It does the job, in a way of its own. That counts against `verbatim` alone."""
