"""The runtimes, and the virtualenvs that their workers run in."""
