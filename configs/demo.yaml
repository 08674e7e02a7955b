# What `make demo` runs, after it has simulated demo/cube.zarr. Paths are relative to this file.
version: 1
input: ../demo/cube.zarr
model: ../demo/model.nc
fit:
  kind: mixture
  n_components: 4
score:
  output: ../demo/scores.zarr
  overwrite: true
report: ../demo/report.html
