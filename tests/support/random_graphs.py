"""Random small graphs with branches, skips and several inputs and outputs, and random roles."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from .graphs import Sketch

SIDE = 4


@dataclass(frozen=True)
class Value:
    """A tensor of shape [batch, width], or [batch, width, SIDE, SIDE] if it is a map."""

    name: str
    width: int
    is_map: bool
    step: int = -1
    parents: tuple["Value", ...] = ()
    max_shards: int = 0

    def steps(self):
        """The steps that it needs, its own included."""
        return {self.step}.union(*(parent.steps() for parent in self.parents)) - {-1}


class RandomGraph:
    def __init__(self, random):
        self.random = random
        self.sketch = Sketch(random.getrandbits(32))
        self.inputs = []
        for number in range(random.randint(1, 3)):
            value = Value(f"in{number}", random.choice([2, 4, 6]), random.random() < 0.5)
            self.sketch.input(value.name, self._shape(value, "batch"))
            self.inputs.append(value)
        self.values = list(self.inputs)
        kinds = [self._layer] * 4 + [self._add, self._concat, self._split, self._flatten, self._if]
        for self._step in range(random.randint(2, 10)):
            self.values.append(random.choice(kinds)(self._pick(self.values)))
        made = self.values[len(self.inputs) :]
        used = {parent for value in made for parent in value.parents}
        self.outputs = [value for value in made if value not in used or random.random() < 0.15]
        self.outputs += [value for value in self.inputs if random.random() < 0.05]
        self.model = self.sketch.model(*(value.name for value in self.outputs))

    def feed(self, batch):
        return {value.name: self.sketch.normal(*self._shape(value, batch)) for value in self.inputs}

    def roles(self, nodes):
        """`nodes(count)` gives that many entries for `shards`, or one for `nodes`."""
        random, roles, taken = self.random, [], set()
        heavy = {value.step: value.max_shards for value in self.values if value.max_shards}

        def end_at(value, **where):
            roles.append({"until": value.name, **where})
            taken.update(value.steps())

        def end_in_shards(value, most):
            places = nodes(random.randint(2, min(most, 4)))
            end_at(value, shards=[{"nodes": p, "share": random.randint(1, 9)} for p in places])

        for value in self.values[len(self.inputs) :]:
            if value.max_shards > 1 and random.random() < 0.4:
                [parent] = value.parents
                if (parent.steps() - taken) & heavy.keys():
                    end_at(parent, nodes=nodes(1)[0])
                end_in_shards(value, value.max_shards)
            elif len(held := (value.steps() - taken) & heavy.keys()) == 1 and random.random() < 0.4:
                # What comes before and after the one layer is computed wherever it is needed.
                if (most := heavy[held.pop()]) > 1:
                    end_in_shards(value, most)
            elif random.random() < 0.4:
                end_at(value, nodes=nodes(1)[0])
        is_done = len(taken) == len(self.values) - len(self.inputs)
        if not is_done:
            roles.append({"nodes": nodes(1)[0]})
        random.shuffle(roles)
        return {f"role{number}": role for number, role in enumerate(roles)}

    def _shape(self, value, batch):
        return [batch, value.width, *[SIDE, SIDE] * value.is_map]

    def _pick(self, values):
        """Mostly the latest, so that graphs grow deep."""
        return values[-1] if self.random.random() < 0.6 else self.random.choice(values)

    def _made(self, name, width, is_map, *parents, max_shards=0):
        return Value(name, width, is_map, self._step, parents, max_shards)

    def _layer(self, x):
        sketch, random = self.sketch, self.random
        units = max_shards = random.choice([2, 3, 4, 6, 8])
        if x.is_map:
            groups = random.choice([g for g in (1, 2, 3) if x.width % g == units % g == 0])
            max_shards = groups if groups > 1 else units
            kernel = sketch.normal(units, x.width // groups, 3, 3, fan_in=9 * x.width)
            y = sketch.add("Conv", x.name, kernel, sketch.normal(units), pads=[1] * 4, group=groups)
        elif random.random() < 0.5:
            kernel = sketch.normal(units, x.width, fan_in=x.width)
            bias = sketch.normal(*random.choice([(units,), (1, units), (1,)]))
            y = sketch.add("Gemm", x.name, kernel, bias, transB=1, alpha=0.5)
        else:
            kernel = sketch.add("Transpose", sketch.normal(units, x.width, fan_in=x.width))
            y = sketch.add("MatMul", x.name, kernel)
        for _ in range(random.randint(0, 3)):
            y = self._follower(y, units, x.is_map)
        return self._made(y, units, x.is_map, x, max_shards=max_shards)

    def _follower(self, y, units, is_map):
        sketch = self.sketch
        per_unit = (units, *[1, 1] * is_map)
        choices = [
            lambda: sketch.add(self.random.choice(["Relu", "Tanh", "HardSigmoid"]), y),
            lambda: sketch.add("Add", sketch.normal(*per_unit), y),
            lambda: sketch.add("Mul", y, sketch.normal(SIDE if is_map else 1)),
            lambda: sketch.add("PRelu", y, sketch.normal(*per_unit)),
            lambda: sketch.add("Mul", y, sketch.add("Sigmoid", y)),
            lambda: sketch.add("Clip", y, np.float32(-1), np.float32(1)),
            lambda: sketch.add("Softmax", y, axis=1),
            lambda: sketch.add(
                "BatchNormalization", y, *sketch.normal(3, units), 1 + abs(sketch.normal(units))
            ),
        ]
        if is_map:
            choices.append(lambda: sketch.add("MaxPool", y, kernel_shape=[3, 3], pads=[1] * 4))
            choices.append(lambda: sketch.add("Transpose", y, perm=[0, 1, 3, 2]))
        return self.random.choice(choices)()

    def _add(self, x):
        alike = [v for v in self.values if (v.width, v.is_map) == (x.width, x.is_map)]
        other = self.random.choice(alike)
        return self._made(self.sketch.add("Add", x.name, other.name), x.width, x.is_map, x, other)

    def _concat(self, x):
        other = self.random.choice([v for v in self.values if v.is_map == x.is_map])
        name = self.sketch.add("Concat", x.name, other.name, axis=1)
        return self._made(name, x.width + other.width, x.is_map, x, other)

    def _split(self, x):
        halves = self.sketch.add("Split", x.name, np.array([1, x.width - 1]), axis=1, outputs=2)
        return self._made(self.sketch.add("Concat", *halves[::-1], axis=1), x.width, x.is_map, x)

    def _flatten(self, x):
        """With the shape arithmetic that exporters write, on any tensor's batch size."""
        sketch, other = self.sketch, self.random.choice(self.values)
        batch = sketch.add("Gather", sketch.add("Shape", other.name), np.array([0]))
        name = sketch.add("Reshape", x.name, sketch.add("Concat", batch, np.array([-1]), axis=0))
        return self._made(name, x.width * (SIDE**2 if x.is_map else 1), False, x, other)

    def _if(self, x):
        """Its bodies read a tensor of the outer graph."""
        sketch, other = self.sketch, self.random.choice(self.values)

        def body(op):
            name = f"{op}{self._step}"
            output = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
            return helper.make_graph([helper.make_node(op, [x.name], [name])], name, [], [output])

        size = sketch.add("Size", other.name)
        is_large = sketch.add("Greater", size, np.array(20))
        name = sketch.add("If", is_large, then_branch=body("Neg"), else_branch=body("Sin"))
        # An If counts among the layers of which a sharded role may hold only one.
        return self._made(name, x.width, x.is_map, x, other, max_shards=1)
