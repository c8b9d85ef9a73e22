"""The wire: messages, tensor encodings, channels and keys."""
