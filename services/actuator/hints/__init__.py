"""Tells the scheduler which pods each new node was planned for. Start at `nominator.Nominator`."""
