"""From Keras and TensorFlow models to ONNX.

    importing -> process -> worker -> loading, applications     a Keras model or a SavedModel
        |                     |
        |                     `-----> tracing -> freezing -> converting     an ONNX file
        `-> checking                  converting -> operators, sampling

`worker` and all that it imports need TensorFlow. The other modules must not load it.
"""
