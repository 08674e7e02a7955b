"""All of `by`: a model for each group of the data, fitted by the ordinary stages and scored as one model."""
