"""A real control plane with simulated machines, for the demo and the tests."""
