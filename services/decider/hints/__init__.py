"""Hints that make the scheduler fill new nodes as they were planned.

`plans` keeps a scale-up's packing. `pods` names the pods for each node as it registers. The
actuator's `Nominator` then writes their `status.nominatedNodeName`.
"""
