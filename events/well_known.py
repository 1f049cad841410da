"""What the watcher keeps of Kubernetes' objects, and the annotations and taints it knows.

A namespaced name is "namespace/name".
"""

AUTOSCALER = "cluster-autoscaler.kubernetes.io/"
"""The prefix of Cluster Autoscaler's annotations."""
DELAY_DELETION = f"delay-deletion.{AUTOSCALER}"
TO_BE_DELETED = "ToBeDeletedByClusterAutoscaler"
"""Load balancers and kube-proxy know this taint, and take the node out of service for it."""
DELETION_CANDIDATE = "DeletionCandidateOfClusterAutoscaler"
