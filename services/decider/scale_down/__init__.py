"""From unneeded nodes to requests for their removal. Start at `removals.scale_down`."""
