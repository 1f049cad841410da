"""The watcher turns pods, nodes, groups and machines into small facts. It never writes to them."""
