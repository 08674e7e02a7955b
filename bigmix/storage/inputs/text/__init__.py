"""Tables in text files: CSV, and its kin with other separators."""
