"""A2A: a context is a session, and a task is a run."""
