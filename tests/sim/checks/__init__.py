"""What must hold. Checkers watch the simulated world, and never steer it."""
