"""The simulator with a language model: conversations in place of frames."""

from ..mishaps import lose_state_unnoticed
from ..run import World
from .engine import Engine
from .initializer import Initializer
from .referee import Referee
from .scenario import draw_scenario


class SequenceWorld(World):
    MISHAPS = (*World.MISHAPS, lose_state_unnoticed)
    draw_scenario = staticmethod(draw_scenario)
    Engine, Initializer, Referee = Engine, Initializer, Referee
