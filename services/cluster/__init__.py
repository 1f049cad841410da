"""Groups, their machines by state, node templates, limits and the work in flight. Pure."""
