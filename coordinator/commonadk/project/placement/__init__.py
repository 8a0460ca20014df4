"""Which runtime, packages and environment each agent gets."""
