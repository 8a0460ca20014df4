"""A stand-in for model providers that plays a script. See docs/guides/testing.md."""
