"""The turn of an agent with `entrypoint:`, or of an island. It goes on by being run again, and is given its steps."""
