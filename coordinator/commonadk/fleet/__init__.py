"""The processes: the coordinator, the workers that it supervises, and the client that talks to it."""
