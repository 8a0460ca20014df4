"""What a run does: who speaks next, its limits and its events. It has no sockets, processes or database."""
