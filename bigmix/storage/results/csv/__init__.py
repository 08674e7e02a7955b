"""Results as one CSV file."""
