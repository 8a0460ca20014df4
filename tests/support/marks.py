"""Marks for one case of a test."""

import pytest


def slow(*values):
    """A case that `make test` leaves to `make test-slow`."""
    return pytest.param(*values, marks=pytest.mark.slow)
