"""The checks. `commonadk conformance` runs them with pytest, for one runtime at a time."""
