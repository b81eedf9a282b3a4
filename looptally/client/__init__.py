"""Claude Code's side of the connection: its variables, its settings files and its process."""
