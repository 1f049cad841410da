"""From nodes that are not needed to requests for their removal. `shrinkage` is the way in."""
