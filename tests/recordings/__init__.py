"""Plays recordings of real providers through the product."""
