"""From Keras and TensorFlow models to ONNX.

    importer -> worker -> files, applications     a Keras model or a SavedModel
                  `-----> trace -> convert        an ONNX file, with samples

`worker` and the modules after it need TensorFlow. The other modules must not load it.
"""
