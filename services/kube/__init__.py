"""Talking to Kubernetes: a client, list-and-watch, wire structs and quantities."""
