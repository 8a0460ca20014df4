"""What travels between clients, the coordinator and workers. See docs/protocol.md."""
