"""Files and stores: opening inputs, model files, and the Zarr writer."""
