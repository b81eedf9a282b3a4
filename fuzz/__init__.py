"""Fuzz targets. `fuzz/run` starts them; they are no part of the installed package."""
