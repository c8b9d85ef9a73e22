# Measurements of nodes. To try others, edit a copy and run `layerline plan --what-if COPY`.
# All that are listed then count, so take out those of other clusters.
# A machine needs only `nodes` (addresses or a count), `model_ms`, `memory` and `megabits`.
version: 1
model: tiny.onnx
initializer: {megabits: 2465.0, message_ms: 0.4726, megabyte_ms: 1.32}
machines:
- nodes: ['127.0.0.1:35023']
  hardware: x86_64 2 cores 23.5 GiB, cpu, 1 of 2 nodes
  model_ms: 0.07678
  memory: 10541.7MB
  own_memory: 104.8MB
  megabits: 2465.0
  message_ms: 1.579
  megabyte_ms: 2.923
  round_trip_ms: 1.531
  batched_dense: 0.1684
  batched_other: 1.0
  lean_factor: 1.3
  codecs:
    lossless: [14.77, 4.918]
    q8: [6.406, 2.296]
    q4: [3.747, 4.107]
    fp16: [6.406, 2.296]
    q2: [3.747, 4.107]
  layers: [226646 206738 222052 75038 94946 82695 91884]
  lean_layers: [226646 206738 222052 75038 94946 82695 91884]
- nodes: ['127.0.0.1:35137']
  hardware: x86_64 2 cores 23.5 GiB, cpu, 1 of 2 nodes
  model_ms: 0.05651
  memory: 10541.7MB
  own_memory: 104.8MB
  megabits: 2005.0
  message_ms: 1.684
  megabyte_ms: 3.332
  round_trip_ms: 2.415
  batched_dense: 0.1745
  batched_other: 1.0
  lean_factor: 1.3
  codecs:
    lossless: [14.24, 6.687]
    q8: [6.066, 2.005]
    q4: [1.1, 2.574]
    fp16: [6.066, 2.005]
    q2: [1.1, 2.574]
  layers: [226190 205782 209184 86735 100340 83333 88435]
  lean_layers: [226190 205782 209184 86735 100340 83333 88435]
