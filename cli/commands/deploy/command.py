"""`layerline deploy`."""

from ...main import LazyGroup

deploy = LazyGroup(
    "deploy",
    help="Write the files that put a cluster's nodes on its hosts.",
    entries={
        "ansible": ("deploy.ansible", "Install nodes over SSH, as systemd services."),
        "compose": ("deploy.containers", "Write a Docker Compose project."),
        "kubernetes": ("deploy.containers", "Write Kubernetes manifests."),
    },
)
