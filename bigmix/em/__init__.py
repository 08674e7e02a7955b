"""EM and its starts. Data is only ever seen as a sample in memory, or through total statistics."""
