"""The checks of `tidemark doctor`. None of them writes."""
