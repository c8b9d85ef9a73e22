"""A codec on its own, to be weighed here or timed on a node."""

from dataclasses import dataclass

from onnx import ModelProto

from ...cluster.config import Role
from ...core.values import Codec, Edge, Tensors
from ...engine.ort import OrtEngine
from ...models.compile.codecs import apply_codecs
from ...models.compile.cut import Cut
from ...models.graph import Graph
from ...proto import wire_pb2 as wire
from ...proto.framing import encode, packed


@dataclass(frozen=True)
class Coding:
    quantiser: bytes
    restorer: bytes
    """Both are empty if nothing is lost."""
    edges: list[Edge]

    @classmethod
    def of(cls, sized: Graph, tensors: list[str], codec: Codec) -> "Coding":
        """As a role with this `compress` would send these tensors of the graph."""
        reader = sized.extract([], tensors, tensors)
        parts = [(Role("", (), compress=codec), 0), (Role("", ()), 0)]
        edges = [Edge(name, 0, 1) for name in tensors]
        codecs = apply_codecs(Cut(parts, {1: reader}, edges, ModelProto()), sized)
        ends = (codecs.quantisers.get(0), codecs.restorers.get(1))
        quantiser, restorer = (end.SerializeToString() if end else b"" for end in ends)
        return cls(quantiser, restorer, codecs.edges)

    @property
    def sends(self) -> list[wire.Send]:
        return [wire.Send(tensor=e.tensor, packed_bits=e.packed_bits) for e in self.edges]

    def sizes(self, values: Tensors) -> dict[str, int]:
        """The bytes that travel for each tensor."""
        made = OrtEngine(self.quantiser, threads=1).run(values) if self.quantiser else {}
        sizes = dict.fromkeys(values, 0)
        for edge in self.edges:
            array = made[edge.tensor] if edge.stands_for else values[edge.tensor]
            sizes[edge.stands_for or edge.tensor] += len(
                packed(encode(array), edge.packed_bits).data
            )
        return sizes
