"""The side columns that a call's keywords give: weights, known labels, and the covariates of future steps."""
