"""Tidemark's language: typed events, their codec, and the state that they fold into. No I/O."""
