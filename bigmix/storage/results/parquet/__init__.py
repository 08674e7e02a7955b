"""Results as a folder of Parquet files."""
