"""`Fleet` and its run handles: how a program or a command talks to a coordinator."""
