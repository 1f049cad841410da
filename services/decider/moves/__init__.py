"""Replacing nodes: to save money, to return to a preferred group, or because they are failing."""
