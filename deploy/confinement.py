"""What the confined nodes of a rollout, as services or containers, cannot do."""

from ..cluster.config import Config
from ..errors import ConfigError


def require_cpu(config: Config) -> None:
    for name, settings in config.hosts.items():
        if settings.device not in (None, "cpu"):
            raise ConfigError(
                f"{config.origin.at('hosts', name, 'device')}'{name}' has `device: "
                f"{settings.device}`, but the nodes of a rollout have no access to GPUs. Roll out "
                "a config without that node, and start it yourself with `layerline node`."
            )
