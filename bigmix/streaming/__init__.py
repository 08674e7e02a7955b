"""Scoring data as it arrives: `append` to a stored result, and a live `Filter`."""
