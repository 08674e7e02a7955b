"""An array of models as one model, whose parameters go by each row's group. So scoring regroups nothing."""
