"""The client side of A2A, for agents with `runtime: a2a`."""
