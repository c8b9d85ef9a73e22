"""Which decoder reads a model's boxes, and what it leaves unread."""

from typing import NamedTuple

from ..core.values import shape_text
from ..models.model import Model
from .boxes import AnchorColumns, Decoder, ObjectRows

_BESIDE_BOXES = {"detect": "", "segment": "masks", "pose": "key points"}
_RAW = "--save-tensors saves the model's outputs as they are."


class Task(NamedTuple):
    decoder: Decoder | None = None
    caveat: str = ""
    """What a user might expect of this model, and will not get."""


def task_of(model: Model) -> Task:
    export, graph = model.export, model.graph
    if export is None or export.task == "classify":
        return Task()
    if export.task not in _BESIDE_BOXES:
        return Task(
            caveat=f"{model.name} is of the kind '{export.task}', which is not read. {_RAW}"
        )
    more = _BESIDE_BOXES[export.task]
    shape = graph.shape(graph.outputs[0]) or (None, None, None)
    decoder: Decoder
    # Older exports do not say that they suppress, but no picture has as few as six anchors.
    if export.is_suppressed or shape[2:] == (6,):
        decoder, size = ObjectRows(bool(more)), shape[2:3]
    else:
        decoder, size = AnchorColumns(len(export.names), bool(more)), shape[1:2]
    is_open = len(shape) == 3 and size == (None,)  # Then each frame's output tells.
    if not export.names or not (is_open or decoder.fits((1, *(n or 1 for n in shape[1:])))):
        shown = shape_text(shape)
        return Task(
            caveat=f"{model.name} gives {shown}, which is no known layout of boxes for the "
            f"{len(export.names)} classes that it names. {_RAW}"
        )
    caveat = f"Of {model.name}, the boxes are read and the {more} are not. {_RAW}" if more else ""
    return Task(decoder, caveat)
