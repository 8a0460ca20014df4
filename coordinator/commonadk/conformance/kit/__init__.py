"""What the checks, and this project's other tests, are built from."""
