"""Deterministic simulation: the real services, on a virtual clock, against a simulated cluster."""
