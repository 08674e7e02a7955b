"""Whole fits of many small groups, each by itself."""
