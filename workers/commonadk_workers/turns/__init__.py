"""One turn of a declared agent, and what every kind of turn shares."""
