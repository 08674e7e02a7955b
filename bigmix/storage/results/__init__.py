"""The Zarr writer. `writer` commits a result, and `append` extends one."""
