"""A whole fit of labelled data: what joins the search for a start, the passes and the checkpoint."""
