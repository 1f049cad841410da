"""Reading the command line, Tidemark's own and Cluster Autoscaler's."""
