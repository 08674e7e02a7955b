"""Bare results as a labelled Dataset, or as a table."""
