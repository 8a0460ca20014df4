"""The behaviour suite, and running it against a runtime. `suite/` has the checks, and `kit/` their helpers."""
