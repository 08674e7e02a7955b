"""Missing values that are not NaN yet: fill values, valid ranges, and chunks that a Zarr store lacks."""
