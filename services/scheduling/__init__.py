"""Does this pod fit that node, and which node would the scheduler pick? Pure."""
