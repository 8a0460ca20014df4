"""Runs an agent that the user wrote directly on an SDK, unchanged. Each such agent has a worker to itself.

After a wait or a crash, its turn resumes by replay: it runs again from its last saved state, and the model calls and
tool calls made since then are answered from the journal. docs/guides/existing-agents.md says what that guarantees.
"""
