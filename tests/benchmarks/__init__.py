"""CommonADK beside its peers: `make bench`. docs/performance.md has the method and the figures."""
