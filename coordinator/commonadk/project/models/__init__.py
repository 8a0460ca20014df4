"""From a model as users write it to its provider, address and key."""
