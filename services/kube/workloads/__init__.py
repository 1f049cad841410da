"""HPAs, their targets and their metrics. The watcher and the actuator read them with this code."""
