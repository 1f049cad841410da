"""Where machines come from. Each provider is found by entry point and implements `protocol`."""
