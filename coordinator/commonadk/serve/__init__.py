"""Puts a fleet behind A2A and AG-UI."""
