"""Approvals, questions and reviews: what a run asks of a person."""
