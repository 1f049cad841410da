"""Growing while the database is down, and what must be remembered for that."""
