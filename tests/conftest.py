import layerline  # noqa: F401  Turns off ONNX Runtime's telemetry before a test imports it.
