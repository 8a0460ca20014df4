"""The functions of a user's tools.py: importing them, describing them and running them."""
