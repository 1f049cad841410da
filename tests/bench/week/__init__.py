"""A week of demand in simulated time, met by the real decider."""
