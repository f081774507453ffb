"""Training sessions: the round, its parts, and the interface to the boosters."""
