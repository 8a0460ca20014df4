"""A worker's process: its start, its fork server, its reaper and its loop."""
