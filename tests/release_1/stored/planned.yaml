# Written by `layerline plan` for throughput.
# Forecast: 572 frames/s, and 6.7 ms for a frame on its own.
# The bottleneck is the processor of 127.0.0.1:35137.
# That is 1.86 times as fast as the best single node (127.0.0.1:35023: 308 frames/s).
# Splitting the model does not help here: whole copies give the most frames a second.
# After an edit, `layerline plan --check` forecasts it again.
model: tiny.onnx
input: {scale: 0.00392156862745098}
labels: labels.txt

roles:
  whole:  # 7 layers with 31.9 kB of weights, on 2 replicas; 16 B a frame go on.
    nodes:
      - 127.0.0.1:35023
      - 127.0.0.1:35137

forecast: {fps: 572.0, latency_ms: 6.69}  # Running ignores it.
