"""Runs and sessions on disk. Any number of coordinators and commands may share one journal."""
