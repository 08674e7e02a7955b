"""Tables of any library as Datasets. Each column keeps its type and every digit, and only features become floats."""
