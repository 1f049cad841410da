"""A Kubernetes control plane in memory. It shares no logic with the code that it judges."""
