version: 1
input: input.zarr
model: hmm_gaussian.nc
score:
  output: result.zarr
  append_along: time
  max_missing_share: 0.5
