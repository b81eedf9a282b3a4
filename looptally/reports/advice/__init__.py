"""Findings: what happened, what it cost, the turns that show it, and one thing to change."""
