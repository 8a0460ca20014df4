"""What travels between clients, the coordinator and workers. See docs/reference/protocol.md."""
