"""Running beside a Cluster Autoscaler, and taking over from it."""
