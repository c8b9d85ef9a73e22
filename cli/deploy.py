"""`layerline deploy`."""

from .groups import LazyGroup

deploy = LazyGroup(
    "deploy",
    help="Write the files that put a cluster's nodes on its hosts.",
    entries={
        "ansible": ("deploy_ansible", "Install nodes over SSH, as systemd services."),
        "compose": ("deploy_containers", "Write a Docker Compose project."),
        "kubernetes": ("deploy_containers", "Write Kubernetes manifests."),
    },
)
