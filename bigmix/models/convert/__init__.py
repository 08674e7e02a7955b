"""Models of scikit-learn and hmmlearn, in both directions. Neither is imported until one of its models is made."""
