"""Cluster Autoscaler's annotations and taints, which other programs know too."""

AUTOSCALER = "cluster-autoscaler.kubernetes.io/"
"""The prefix of Cluster Autoscaler's annotations."""
DELAY_DELETION = f"delay-deletion.{AUTOSCALER}"
TO_BE_DELETED = "ToBeDeletedByClusterAutoscaler"
"""Load balancers and kube-proxy know this taint, and take the node out of service for it."""
DELETION_CANDIDATE = "DeletionCandidateOfClusterAutoscaler"
