"""Recorded turns: those of an agent with `entrypoint:`, or of an island. They resume by replaying recorded steps."""
