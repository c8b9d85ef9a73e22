"""Run one neural network across several small machines."""
