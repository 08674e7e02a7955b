# Fit an HMM into a dated model file, with $WORKERS processes on this machine.
version: 1
input: ${DATA}/sensors.zarr
model: ${DATA}/models/sensors-{date}.nc
time: time
fit:
  kind: hmm
  n_states: 3
  covariance_type: diag
cluster:
  workers: ${WORKERS}
  memory_limit: 2GiB
