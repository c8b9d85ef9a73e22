"""Errors that a user can act on. Each message names the cause and the remedy."""

from collections.abc import Iterable


class LayerlineError(Exception):
    """Commands print these without a traceback and exit with `exit_code`."""

    exit_code = 1


class ConfigError(LayerlineError):
    """The call, cluster.yaml or a file that they name is wrong."""

    exit_code = 2


class ModelError(ConfigError):
    """The model cannot be read, or cannot be cut as asked."""


class DownloadError(LayerlineError):
    """A model's files could not be fetched."""


class ClusterError(LayerlineError):
    """Nodes cannot be started, reached or prepared."""


class SourceError(LayerlineError):
    """A camera or stream cannot deliver frames."""


class FrameError(LayerlineError):
    """One frame failed. The frames around it are not affected."""


class MissingExtraError(ConfigError):
    """A feature needs packages that the base install leaves out."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f"{feature} needs the '{extra}' extra. Install it with:\n  {_pip(extra)}")


def packages_of(extra: str) -> list[str]:
    from importlib.metadata import requires

    return [
        requirement.partition(";")[0].strip()
        for requirement in requires("layerline") or ()
        if f'extra == "{extra}"' in requirement
    ]


def _pip(extra: str) -> str:
    """The command that installs an extra's packages, wherever Layerline itself came from."""
    import sys

    packages = [f'"{package}"' for package in packages_of(extra)]
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    return f"{python} -m pip install {' '.join(packages)}"


def own_fault(error: BaseException) -> str:
    """Words for an exception that no input should cause. Its traceback goes to the log."""
    return f"a bug in Layerline ({type(error).__name__}: {error}). Please report it, with the log."


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with a space before it, that offers the nearest name; or nothing."""
    from difflib import get_close_matches

    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5)
    return f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""
