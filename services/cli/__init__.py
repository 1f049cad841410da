"""What people type and look at. Only here are the services put together."""
