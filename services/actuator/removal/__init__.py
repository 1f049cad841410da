"""Removing one machine: check, taint, drain, delete and verify."""
