"""Random small convolutional graphs, all of which tiles can split, and random roles for them."""

from dataclasses import dataclass

import numpy as np

from .graphs import Sketch


@dataclass(frozen=True)
class Map:
    name: str
    channels: int
    height: int
    width: int


class RandomConvs:
    def __init__(self, random):
        self.random, self.sketch = random, Sketch(random.getrandbits(32))
        self.opset = random.choice([8, 9, 10, 11, 13, 17, 19])
        self._size = (random.choice([2, 3, 16]), random.randint(12, 41), random.randint(7, 10))
        self._channels_last = random.random() < 0.3
        x = self.sketch.input("x", self._shape("batch"))
        if self._channels_last:
            x = self.sketch.add("Transpose", x, perm=[0, 3, 1, 2])
        self.maps = [Map(x, *self._size)]
        self.convs = set()
        kinds = [self._conv] * 4 + [self._skip] * 2
        kinds += [self._pool, self._pool, self._pad, self._pointwise, self._split, self._upsample]
        for _ in range(random.randint(2, 8)):
            self.maps.append(random.choice(kinds)(self.maps[-1]))
        self.outputs = [m.name for m in self.maps[1:-1] if random.random() < 0.1]
        self.model = self.sketch.model(self.maps[-1].name, *self.outputs, opset=self.opset)

    def feed(self, batch):
        return {"x": self.sketch.normal(*self._shape(batch))}

    def roles(self):
        """Mostly tiled ones."""
        random, roles, held = self.random, {}, []
        for number, end in enumerate(self.maps[1:], 1):
            held.append(end)
            if end is not self.maps[-1] and random.random() < 0.5:
                continue
            # A stride may skip the last few rows, and a tile must not have only those.
            most = min(5, *(m.height // 4 for m in self.maps[number - len(held) : number + 1]))
            shares = [random.randint(2, 3) for _ in range(random.randint(2, max(most, 2)))]
            parts = [{"nodes": 1, "share": share} for share in shares]
            if len(held) == 1 and end in self.convs and random.random() < 0.3:
                where = {"shards": 2}
            else:
                where = {"tiles": parts} if most > 1 and random.random() < 0.8 else {"nodes": 1}
            roles[f"role{number}"], held = {"until": end.name, **where}, []
        return roles

    def _shape(self, batch):
        channels, *sides = self._size
        return [batch, *sides, channels] if self._channels_last else [batch, channels, *sides]

    def _window(self, x, is_pool):
        """The attributes of a window that fits, and the sides of its output."""
        random, sides = self.random, (x.height, x.width)
        mode = random.choice(["NOTSET"] * 4 + ["VALID", "SAME_UPPER", "SAME_LOWER"])
        kernel = [random.randint(1, min(side, 5)) for side in sides]
        strides = [random.choice([1, 1, 1, 2, 3]), random.choice([1, 1, 2])]
        attributes = {"kernel_shape": kernel, "strides": strides}
        if mode.startswith("SAME"):
            strides[:] = map(min, strides, kernel)
            made = [-(-side // stride) for side, stride in zip(sides, strides, strict=True)]
            return attributes | {"auto_pad": mode}, made
        spans, pads = list(kernel), [0] * 4
        if not is_pool and 2 * kernel[0] <= x.height and random.random() < 0.3:
            attributes["dilations"], spans[0] = [2, 1], 2 * kernel[0] - 1
        if mode == "VALID":
            attributes["auto_pad"] = mode
        else:
            pads = attributes["pads"] = [random.randint(0, k - is_pool) for k in kernel * 2]
        made = []
        ceil = is_pool and self.opset >= 10 and random.random() < 0.5
        for at, (side, span, stride) in enumerate(zip(sides, spans, strides, strict=True)):
            room = side + pads[at] + pads[at + 2] - span
            has_one_more = room % stride and (room // stride + 1) * stride < side + pads[at]
            made.append(room // stride + 1 + bool(ceil and has_one_more))
            # Inference would count a window more than the runtime makes, and refuse later sums.
            if ceil and room % stride and not has_one_more:
                return self._window(x, is_pool)
        return attributes | ({"ceil_mode": 1} if ceil else {}), made

    def _conv(self, x):
        sketch, units = self.sketch, self.random.choice([2, 4, 16])
        groups = self.random.choice([g for g in (1, 2, 16) if x.channels % g == units % g == 0])
        attributes, sides = self._window(x, is_pool=False)
        shape = (units, x.channels // groups, *attributes["kernel_shape"])
        kernel = sketch.normal(*shape, fan_in=np.prod(shape[1:]))
        y = sketch.add("Conv", x.name, kernel, sketch.normal(units), group=groups, **attributes)
        made = Map(sketch.add("Relu", y) if self.random.random() < 0.5 else y, units, *sides)
        self.convs.add(made)
        return made

    def _pool(self, x):
        attributes, sides = self._window(x, is_pool=True)
        op = self.random.choice(["MaxPool", "AveragePool"])
        if op == "AveragePool":
            attributes["count_include_pad"] = self.random.randint(0, 1)
        return Map(self.sketch.add(op, x.name, **attributes), x.channels, *sides)

    def _pad(self, x):
        random = self.random
        mode = random.choice(["constant", "reflect", "edge"])
        least = -1 if mode == "constant" and x.height > 2 else 0
        above, below = (random.randint(least, min(x.height - 1, 6)) for _ in range(2))
        left = random.randint(0, min(x.width - 1, 1))
        pads = [0, 0, above, left, 0, 0, below, 0]
        if self.opset < 11:
            y = self.sketch.add("Pad", x.name, pads=pads, mode=mode, value=0.5)
        else:
            y = self.sketch.add("Pad", x.name, np.array(pads), np.float32(0.5), mode=mode)
        return Map(y, x.channels, x.height + above + below, x.width + left)

    def _pointwise(self, x):
        sketch, (channels, height, width) = self.sketch, (x.channels, x.height, x.width)

        def channels_last():
            y = sketch.add("Transpose", x.name, perm=[0, 2, 3, 1])
            y = sketch.add("Add", y, sketch.normal(height, 1, channels))
            return sketch.add("Transpose", sketch.add("Softmax", y, axis=3), perm=[0, 3, 1, 2])

        def batch_norm():
            spread = 1 + abs(sketch.normal(channels))
            return sketch.add("BatchNormalization", x.name, *sketch.normal(3, channels), spread)

        shape = self.random.choice([(channels, 1, 1), (height, 1), (width,), (1, 1, height, width)])
        choices = [
            channels_last,
            batch_norm,
            lambda: sketch.add("Sub", sketch.normal(*shape), x.name),
            lambda: sketch.add("Mul", x.name, sketch.add("Sigmoid", x.name)),
            lambda: sketch.add("PRelu", x.name, sketch.normal(channels, 1, 1)),
        ]
        return Map(self.random.choice(choices)(), channels, height, width)

    def _skip(self, x):
        """Joins any earlier map of this size to a convolution of the latest."""
        sketch = self.sketch
        other = self.random.choice(
            [m for m in self.maps if (m.height, m.width) == (x.height, x.width)]
        )
        kernel = sketch.normal(other.channels, x.channels, 3, 3, fan_in=9 * x.channels)
        y = sketch.add("Conv", x.name, kernel, pads=[1] * 4)
        if self.random.random() < 0.6:
            return Map(sketch.add("Add", y, other.name), other.channels, x.height, x.width)
        y = sketch.add("Concat", y, other.name, axis=1)
        return Map(y, 2 * other.channels, x.height, x.width)

    def _split(self, x):
        sketch, sizes = self.sketch, [1, x.channels - 1]
        if self.opset < 13:
            one, rest = sketch.add("Split", x.name, split=sizes, axis=1, outputs=2)
        else:
            one, rest = sketch.add("Split", x.name, np.array(sizes), axis=1, outputs=2)
        one = sketch.add("MaxPool", one, kernel_shape=[3, 3], pads=[1] * 4)
        return Map(sketch.add("Concat", rest, one, axis=1), x.channels, x.height, x.width)

    def _upsample(self, x):
        sketch, zoom = self.sketch, self.random.randint(2, 3)
        scales = np.array([1, 1, zoom, 1], np.float32)
        if self.opset < 9:
            y = sketch.add("Upsample", x.name, scales=scales.tolist())
        elif self.opset < 11:
            y = sketch.add("Upsample" if self.opset == 9 else "Resize", x.name, scales)
        else:
            how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            how = self.random.choice([how, {}])
            y = sketch.add("Resize", x.name, np.zeros(0, np.float32), scales, **how)
        return Map(y, x.channels, x.height * zoom, x.width)
