"""Runs and sessions, in SQLite or PostgreSQL. Any number of coordinators and commands may share one journal."""
