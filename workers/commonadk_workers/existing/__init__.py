"""Runs an agent that its owner wrote on an SDK, as it is. Each has a worker to itself.

Its turn goes on, after a wait or a crash, by being run again from its last saved state. The model calls and tool calls
that were made since are answered from the journal. docs/guides/existing-agents.md says what that guarantees.
"""
