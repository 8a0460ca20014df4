"""The agents and tools of a project, as a run sees them."""
