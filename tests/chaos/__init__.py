"""Kills and freezes a fleet's processes while it works. `make chaos` runs a long storm."""
