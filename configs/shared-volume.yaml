# Fit a mixture and score with it, on a running cluster whose workers see $DATA at the same path.
version: 1
input: ${DATA}/cube.zarr
model: ${DATA}/model.nc
fit:
  kind: mixture
  n_components: 4
score:
  output: ${DATA}/scores.zarr
  overwrite: true
cluster:
  scheduler: ${SCHEDULER}
  wait: 30
