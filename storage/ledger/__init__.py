"""The counting rules, as pure functions from stored records to requests, tool calls and loops. Start at `fold`."""
