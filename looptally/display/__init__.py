"""Presentation: each report is laid out here once, as sections that the terminal, the pages and files draw."""
