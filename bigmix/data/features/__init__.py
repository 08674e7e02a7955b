"""From the data's variables to a model's features, and back."""
