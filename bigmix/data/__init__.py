"""xarray and pandas in and out: from labelled data to bare arrays, and from bare results to a Dataset."""
