"""A `common/` folder: reading it, checking it, and resolving its models."""
