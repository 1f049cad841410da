"""The cheapest mix of nodes for a heap of pods, as pure numbers. `mix` is the way in."""
