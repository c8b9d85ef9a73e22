"""From PyTorch's modules and programs, and Hugging Face's repositories, to ONNX.

    embedder -> importer -> worker -> pretrained -> preprocessing, names     a module, with traits
                              `-----> export                                 ONNX, with samples

`pretrained` and `export` need PyTorch. The other modules must not load it.
"""
