"""Stored results. `writer` publishes and extends them, in any of the `formats`."""
