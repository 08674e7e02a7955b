"""Stored results. `writer` publishes and extends them, and every format has a folder here."""
