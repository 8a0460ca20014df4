"""What a run is: who speaks next, the limits, the events. No sockets or processes."""
