"""The bulk that lies beside the log, and that no run needs in memory: files, requests and workspaces."""
