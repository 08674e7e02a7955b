"""What the Parquet and CSV formats share: a Dataset as blocks of rows."""
