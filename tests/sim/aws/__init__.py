"""The simulator's AWS: the sandbox's fake, with faults and a witness."""
