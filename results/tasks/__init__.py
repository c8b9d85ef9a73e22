"""What a model's outputs mean: classes or boxes."""
