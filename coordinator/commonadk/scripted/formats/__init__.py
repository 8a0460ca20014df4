"""The wire formats. Each module has `read`, `whole`, `chunks` and `error`."""
