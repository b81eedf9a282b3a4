"""Pure functions that turn what Claude Code sends and writes into content-free records."""
