"""What `tidemark run` puts together and keeps running."""
