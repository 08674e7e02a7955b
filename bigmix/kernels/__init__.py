"""Compiled loops on bare arrays.

A *tile* is a C-contiguous float64 array with one observation a column, whose width is a multiple
of `TILE_STEP`. Inner loops run across columns, so they fill the vector lanes for any number of
features or components.
"""
