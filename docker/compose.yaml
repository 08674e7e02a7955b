# docker compose -f docker/compose.yaml build
# docker compose -f docker/compose.yaml run --rm job
#
# No port is published: whoever reaches a Dask scheduler can run code on it.
name: bigmix

x-bigmix: &bigmix
  image: bigmix:local
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["data:/data"]

services:
  scheduler:
    <<: *bigmix
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: dask scheduler --port 8786 --no-dashboard --dashboard-address 127.0.0.1:0

  worker:
    <<: *bigmix
    command: dask worker tcp://scheduler:8786 --nthreads 1 --memory-limit 2GiB --no-dashboard
    depends_on: [scheduler]
    deploy:
      replicas: 2

  # Stands in for real input.
  simulate:
    <<: *bigmix
    command: bigmix simulate -o /data/cube.zarr -k 4 --size time=24,lat=90,lon=180 --chunks time=6 --overwrite

  job:
    <<: *bigmix
    command: bigmix run configs/shared-volume.yaml
    environment:
      DATA: /data
      SCHEDULER: tcp://scheduler:8786
    depends_on:
      worker:
        condition: service_started
      simulate:
        condition: service_completed_successfully

volumes:
  data:
