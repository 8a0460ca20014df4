"""The turn of an agent with `entrypoint:`. It goes on by being run again, with its earlier steps given back to it."""
