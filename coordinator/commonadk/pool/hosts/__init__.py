"""The coordinator's side of workers on other machines."""
