"""The four services, and the parts that they share."""
