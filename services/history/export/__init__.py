"""A stretch of the log as one file that replays alone, with or without its names."""
