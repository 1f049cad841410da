"""What Tidemark would do with a cluster, given as files or read live, and with new manifests."""
