"""The Dask graphs. A *chunk* is in storage, a *slab* is one read, and a *block* is one task's work."""
