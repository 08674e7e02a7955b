"""Results as one NetCDF-4 file."""
