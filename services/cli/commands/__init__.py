"""The commands. Each imports its heavy parts only when it runs, so that all start quickly."""
