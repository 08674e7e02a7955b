"""The observations that the priors of the families imagine, by the kind of parameter that they inform."""
