"""Bin packing: the cheapest mix of new nodes for many pods. Start at `mix.cheapest_mix`."""
