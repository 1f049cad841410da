"""HPAs, their targets and their metrics: read alike by the watcher and the actuator's last look."""
