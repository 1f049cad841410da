"""A read-only page that draws each group's history."""
