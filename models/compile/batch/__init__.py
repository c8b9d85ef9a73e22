"""Making a slice take several frames at once, where that provably keeps them apart."""
