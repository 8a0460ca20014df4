"""One agent's turn: its model calls, its tool calls, and what happens when either fails."""
