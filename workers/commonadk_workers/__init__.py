"""What runs inside a runtime's own virtualenv: the worker loop, the tool wrapper and the adapters."""
