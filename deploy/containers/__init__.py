"""A rollout by Compose or Kubernetes."""
