"""The tools that the coordinator runs with files, processes and the network."""
