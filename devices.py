"""The processors that an engine can compute on."""

from .errors import ConfigError


class DeviceError(ConfigError):
    """This machine lacks the device that was asked for."""


def require(device: str) -> None:
    """Raises unless this machine can compute on `device`, which is `cpu` or `gpu:N`."""
    if device != "cpu":
        raise DeviceError(f"There is no {device} here. Use `device: cpu`.")
