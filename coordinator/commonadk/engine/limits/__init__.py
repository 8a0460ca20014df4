"""A run's limits, and the counting and pricing of its model calls."""
