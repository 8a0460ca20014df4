"""The records and events of a run, and what they mean when it is carried on."""
