"""Dynamic Resource Allocation, as kube-scheduler does it. Start at `inventory.Inventory`.

A set of devices is an integer, with one bit for each device of a `Layout`. Nothing here is imported
until the cluster has a ResourceSlice or a pod with a claim.
"""
