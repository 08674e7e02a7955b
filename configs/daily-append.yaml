# Score the time steps that the input has gained, with a fitted HMM. $DATA is a folder or an s3:// URL.
version: 1
input: ${DATA}/sensors.zarr
model: ${DATA}/models/sensors.nc
records: ${DATA}/runs/{date:%Y-%m}
score:
  output: ${DATA}/states.zarr
  append_along: time
  outputs: [log_density, filtered]
  # A batch beyond either limit is not published, and the exit code is 3. Set them from a good run's record.
  min_mean_log_density: -20
  max_missing_share: 0.2
