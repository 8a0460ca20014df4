"""A run as people and other programs see it: its result, tree, page, spans and comparison."""
