"""A stand-in for model providers that plays a script. See docs/testing.md."""
