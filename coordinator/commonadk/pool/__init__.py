"""The worker processes of a fleet: starting, placing, supervising and replacing them."""
