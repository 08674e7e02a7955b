"""Results as a Zarr store."""
