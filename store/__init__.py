"""The log, its SQL projections, leases, checkpoints, and the bus."""
