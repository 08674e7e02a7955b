"""xarray in and out: the public functions on data."""
