"""The `tidemark` command: its subcommands, their flags and their output."""
