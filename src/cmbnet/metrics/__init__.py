"""Measures of a cleaned map's error, as functions of arrays."""

FORMAT_VERSION = 1
"""Of an evaluation's metrics.json."""
