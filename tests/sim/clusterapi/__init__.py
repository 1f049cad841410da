"""The Cluster API world: the sandbox's controllers, with faults and a witness."""
