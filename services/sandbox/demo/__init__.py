"""`tidemark demo`: a story, what runs it, and a live view of it."""
