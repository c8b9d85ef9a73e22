"""Why a node cannot be reached, in words."""

from enum import Enum

from ..errors import ClusterError


class Fault(Enum):
    NOT_LISTENING = "nothing is listening there"
    UNKNOWN_NAME = "its name cannot be resolved"
    UNREACHABLE = "it does not answer"
    SILENT = "it stopped answering"
    STALLED = "data stopped moving"
    CLOSED = "the connection was closed"
    LEFT = "it was stopped"
    NOT_A_NODE = "what listens there does not answer as a Layerline node"
    STRANGER = "the node that answers there is not the one that the initializer reaches"
    OTHER_KEY = "it has another key"
    WANTS_KEY = "it asks for a key, and none was given"
    HAS_NO_KEY = "it runs without a key, but one was given"
    OTHER_VERSION = "it speaks another version of the protocol"
    TOO_OLD = "its release is too old for the config"
    CANNOT_PREPARE = "it cannot take its slice"
    OWN_FAULT = "a bug in Layerline ended the link from this side"

    @property
    def needs_a_person(self) -> bool:
        """Whether waiting cannot mend it."""
        return self in (
            Fault.OTHER_KEY,
            Fault.WANTS_KEY,
            Fault.HAS_NO_KEY,
            Fault.OTHER_VERSION,
            Fault.TOO_OLD,
            Fault.CANNOT_PREPARE,
        )


class LinkError(ClusterError):
    def __init__(self, fault: Fault, detail: str | None = None) -> None:
        super().__init__(detail or fault.value)
        self.fault = fault
