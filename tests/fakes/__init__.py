"""Fakes and servers that only tests use. What `tidemark demo` needs is in services/sandbox."""
