"""The coordinator's process. It takes clients' requests, admits runs and executes them."""
