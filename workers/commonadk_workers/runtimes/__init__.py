"""One adapter for each SDK. `adapter.py` says what an adapter is, and `turn.py` what it talks to."""
