"""The actuator makes the world match intent, and reports what happened. Only it writes."""
