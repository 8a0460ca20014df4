"""What both ends of a link between machines use: addresses, keys and a project's files."""
