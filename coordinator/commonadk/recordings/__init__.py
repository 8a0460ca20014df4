"""Recordings of runs: writing them, playing them to real SDKs, and finding how two differ."""
