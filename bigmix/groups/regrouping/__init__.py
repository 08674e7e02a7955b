"""Blocks that hold whole groups, in bounded memory whatever the input's chunks."""
