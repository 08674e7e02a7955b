# What `make demo` runs: landforms from the height and shape of real terrain. Paths are relative to this file.
version: 1
input: ../demo/terrain.zarr
model: ../demo/model.nc
fit:
  kind: mixture
  n_components: 5
score:
  output: ../demo/landforms.zarr
  overwrite: true
report: ../demo/report.html
