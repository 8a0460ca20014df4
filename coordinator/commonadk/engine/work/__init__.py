"""Long work: delegations, background tasks, deliverables, plans, files and compaction."""
