"""`tidemark demo`: a story, the show that stages it, and a live view of it."""
