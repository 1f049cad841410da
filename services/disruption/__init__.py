"""May this node go, by this method, now? Pure: one table of rules answers."""
