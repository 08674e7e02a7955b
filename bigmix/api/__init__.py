"""The public calls on data, one a file."""
