"""Whatever is accepted gives each frame of a batch its own outputs; the rest is refused by name."""

import random
from collections import Counter

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download

from layerline.cluster.load import load_config
from layerline.engine.base import EngineError
from layerline.engine.ort import OrtEngine
from layerline.initializer.compile import compile_config
from layerline.models.compile.batch.prove import CannotBatch, for_batches
from layerline.models.compile.cut import cut
from layerline.models.graph import Graph
from layerline.models.local_run import made_up_inputs
from layerline.models.weights import save_slice
from support import OUTSIDE_DATA, needs_outside_data
from support.graphs import Sketch, assert_equal_outputs, roles_ending_at, save
from support.random_graphs import RandomGraph

WHOLE = {"all": {"nodes": 1}}


def ints(*numbers):
    return np.array(numbers, np.int64)


def joined(frames):
    return {name: np.concatenate([frame[name] for frame in frames]) for name in frames[0]}


def assert_batches(engine, frames, expected, **tolerance):
    assert_equal_outputs(engine.run(frames[0]), expected[0], **tolerance)
    assert_equal_outputs(engine.run(joined(frames)), joined(expected), **tolerance)


def check_parts(model, roles=WHOLE, frames=None, **settings):
    """Runs every part both ways. Returns the reason of each part that is refused."""
    config = load_config({"model": str(model), "roles": roles, **settings})
    compiled = compile_config(config)
    model, store, picture = compiled.model, compiled.model.store, compiled.deployment.picture
    size = picture and (picture.height, picture.width)
    pieces = cut(model, config, model.graph.outputs, size)
    frames = [dict(frame) for frame in frames or made_up_inputs(compiled.deployment, 3)]

    def load(piece):
        return OrtEngine(store.path(save_slice(piece, store).graph), threads=1)

    refusals = []
    for part in range(len(pieces.parts)):
        plain = load(pieces.graphs[part])
        inputs = [{name: frame[name] for name in plain.inputs} for frame in frames]
        expected = [plain.run(frame) for frame in inputs]
        try:
            batched = for_batches(pieces.whole, pieces.graphs[part])
        except CannotBatch as error:
            refusals.append(str(error))
        else:
            assert_batches(load(batched), inputs, expected, rtol=1e-3, atol=1e-4)
        for frame, outputs in zip(frames, expected, strict=True):
            frame.update(outputs)
    return refusals


def engine_of(model):
    return OrtEngine(model.SerializeToString(), threads=1, optimise=False)


class Careless:
    """Chains of operators on any axis, with sizes so small that wrong ones often fit."""

    def __init__(self, seed):
        self.random = pick = random.Random(seed)
        self.sketch = Sketch(seed)
        self.shape = [pick.choice([1, 1, 2, 3]), *pick.choices([1, 2, 3], k=pick.randint(0, 3))]
        stated = [
            None if pick.random() < (0.2 if n else 0.5) else s for n, s in enumerate(self.shape)
        ]
        self.opset = pick.choice([13, 18])
        self.shapes = {self.sketch.input("x", stated): self.shape}
        self.last = "x"
        self.frames = [{"x": self.sketch.normal(*self.shape)} for _ in range(pick.randint(2, 3))]

    def grow(self):
        """False if the runtime refuses the new nodes, which are then dropped."""
        nodes, weights = len(self.sketch.nodes), len(self.sketch.weights)
        name = self.random.choice(self._choices())()
        try:
            [array] = (
                engine_of(self.sketch.model(name, opset=self.opset)).run(self.frames[0]).values()
            )
        except EngineError:
            array = np.zeros(0)
        if not array.ndim or not array.size:
            del self.sketch.nodes[nodes:], self.sketch.weights[weights:]
            return False
        self.last, self.shapes[name] = name, list(array.shape)
        return True

    def _choices(self):
        pick, add, x = self.random, self.sketch.add, self.last
        shape, other = self.shapes[x], pick.choice(list(self.shapes))
        rank, axis = len(shape), pick.randrange(-len(shape), len(shape))
        order = pick.sample(range(rank), rank)
        tail = [pick.choice([1, size]) for size in shape[pick.randint(0, rank - 1) :]]
        weight = self.sketch.normal(*[1] * pick.randint(0, 1), *tail)
        matrix = self.sketch.normal(*pick.choice([[], [1], shape[:1]]), shape[-1], 2)
        table = self.sketch.normal(max(shape), max(shape))
        few = [pick.choice([0, 0, 1]) for _ in range(2 * rank)]
        end = ints(pick.choice([1, 2, -1, 2**62]))
        scales = np.float32([1 + n for n in few[:rank]])
        one = onnx.numpy_helper.from_array(np.float32([1]))
        return [
            lambda: add(pick.choice(["Add", "Mul"]), x, pick.choice([other, weight])),
            lambda: add("MatMul", *pick.sample([x, pick.choice([other, matrix])], 2)),
            lambda: add("Gemm", x, pick.choice([other, matrix]), weight, transA=few[0]),
            lambda: add(pick.choice(["Softmax", "LpNormalization", "Flatten"]), x, axis=axis),
            lambda: add("LayerNormalization", x, weight, axis=axis),
            lambda: add("ReduceSum", x, ints(*[axis][few[1] :]), keepdims=few[0]),
            lambda: add(pick.choice(["Squeeze", "Unsqueeze"]), x, ints(axis)),
            lambda: add("CumSum", x, np.array(axis)),
            lambda: add("Transpose", x, perm=order),
            lambda: add("Concat", x, pick.choice([other, weight]), axis=axis),
            lambda: add("Gather", x, pick.choice([ints(0), ints(-1, 0), np.array(0)]), axis=axis),
            lambda: add("Gather", table, add("ArgMax", x, axis=axis), axis=few[0]),
            lambda: add("Slice", x, ints(few[0]), end, ints(axis)),
            lambda: add("Slice", x, ints(0), self._size(1), ints(axis)),
            lambda: add("Pad", x, ints(*few)),
            lambda: add("Tile", x, 1 + ints(*few[:rank])),
            lambda: add("Resize", x, "", scales),
            lambda: add("Resize", x, "", "", self._sizes(shape)),
            lambda: add("Expand", pick.choice([x, weight]), self._sizes(self.shapes[other])),
            lambda: add("Add", x, add("ConstantOfShape", self._sizes(shape), value=one)),
            lambda: add("Mul", x, add("Cast", self._size(2), to=onnx.TensorProto.FLOAT)),
            lambda: add("Reshape", x, self._sizes([shape[n] for n in order])),
            lambda: add("Reshape", x, self._sizes(pick.sample([-1, pick.randint(1, 3)], 2))),
            lambda: add("Reshape", x, ints(pick.choice([0, 1, -1]), *pick.choice([[-1], [2]]))),
        ]

    def _sizes(self, sizes):
        return self.sketch.add("Concat", *map(self._size, sizes), axis=0)

    def _size(self, size):
        """As a constant, or measured on any axis that happens to have it."""
        pick, add = self.random, self.sketch.add
        places = [
            (t, n) for t, shape in self.shapes.items() for n, s in enumerate(shape) if s == size
        ]
        if not places or pick.random() < 0.3:
            return ints(size)
        tensor, axis = pick.choice(places)
        measured = add("Gather", add("Shape", tensor), ints(axis))
        return add("Mul", measured, self._size(1)) if pick.random() < 0.2 else measured


def check_careless(seeds):
    verdicts = Counter()
    for seed in seeds:
        chain = Careless(seed)
        for _ in range(6):
            if not chain.grow():
                continue
            model = chain.sketch.model(chain.last, opset=chain.opset)
            try:
                batched = engine_of(for_batches(model, model))
            except CannotBatch:
                verdicts["refused"] += 1
                break
            expected = list(map(engine_of(model).run, chain.frames))
            assert_equal_outputs(batched.run(chain.frames[0]), expected[0])
            try:
                outputs = batched.run(joined(chain.frames))
            except EngineError:  # Rows that only broadcast alone. A node then runs them alone.
                verdicts["failed"] += 1
                break
            assert_equal_outputs(outputs, joined(expected))
            verdicts["accepted"] += 1
    return verdicts


@pytest.mark.parametrize(
    "seeds", [range(120), pytest.param(range(120, 3000), marks=pytest.mark.slow)]
)
def test_no_accepted_chain_of_operators_mixes_frames(seeds):
    verdicts = check_careless(seeds)
    assert min(verdicts["accepted"], verdicts["refused"]) > len(seeds) / 2
    assert verdicts["failed"] < verdicts["accepted"] / 50


def test_slices_and_shards_of_random_graphs(tmp_path):
    parts = refused = 0
    for seed in range(8):
        graph = RandomGraph(random.Random(seed))
        roles = graph.roles(lambda count: [1] * count)
        frames = [graph.feed(1 + seed % 3) for _ in range(3)]
        refused += len(check_parts(save(graph.model, tmp_path / f"{seed}.onnx"), roles, frames))
        parts += sum(len(role.get("shards", [1])) for role in roles.values())
    assert refused < parts / 2  # Those with an If, and those that send or receive a shape.


def sketched(build, shape=("batch", 4), opset=17):
    sketch = Sketch()
    return sketch.model(build(sketch.add, sketch.input("x", shape)), opset=opset, domains=["other"])


def flatten_as_keras_does(add, x):
    sizes = add("Cast", add("Shape", x), to=onnx.TensorProto.INT32)
    rest = add("ReduceProd", add("Gather", sizes, ints(1, 2)))
    target = add("Concat", add("Slice", sizes, ints(0), ints(1)), rest, axis=0)
    return add("Reshape", x, add("Cast", target, to=onnx.TensorProto.INT64))


def prepend_a_token_as_pytorch_does(add, x):
    target = add("Concat", add("Gather", add("Shape", x), ints(0)), ints(-1, -1), axis=0)
    ones = add("ConstantOfShape", add("Shape", target), value=onnx.numpy_helper.from_array(ints(1)))
    target = add("Where", add("Equal", target, add("Mul", ones, np.array(-1))), ones, target)
    return add("Concat", add("Expand", np.ones((1, 1, 4), np.float32), target), x, axis=1)


def fold_rows_into_axis_0_and_back(add, x):
    rows = add("Softmax", add("Reshape", x, ints(3, 4)))
    return add("Reshape", rows, ints(1, 12))


@pytest.mark.parametrize(
    ("build", "rows"),
    [
        (flatten_as_keras_does, "batch"),
        (prepend_a_token_as_pytorch_does, "batch"),
        (lambda add, x: add("Reshape", x, ints(-1, 6)), "batch"),
        (lambda add, x: add("Reshape", x, ints(1, -1)), 1),
        (lambda add, x: add("Resize", x, "", "", ints(1, 3, 8)), 1),
        (lambda add, x: add("Dropout", x, outputs=2)[0], 1),
        (fold_rows_into_axis_0_and_back, 1),
    ],
)
def test_what_exporters_write_is_accepted(build, rows):
    model, values = sketched(build, [rows, 3, 4]), Sketch()
    frames = [{"x": values.normal(1 if rows == 1 else 2, 3, 4)} for _ in range(3)]
    expected = list(map(engine_of(model).run, frames))
    assert_batches(engine_of(for_batches(model, model)), frames, expected)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "reason"),
    [
        ("Softmax", [], {"axis": 0}, "works across axis 0"),
        ("Softmax", [], {"axis": -2}, "works across axis 0"),
        ("ReduceMean", [], {}, "works across axis 0"),
        ("ArgMax", [], {}, "works across axis 0"),
        ("Squeeze", [], {}, "works across axis 0"),
        ("Transpose", [], {}, "moves frames off axis 0"),
        ("Reshape", [ints(1, -1)], {}, "gives axis 0 a fixed size"),
        ("Reshape", [ints(-1, 8)], {}, "could put parts of two frames in one row"),
        ("Add", [np.ones((2, 4), np.float32)], {}, "has an operand that is tied to axis 0"),
        ("QuantizeLinear", [np.ones(2, np.float32)], {"axis": 0}, "works across axis 0"),
        ("BatchNormalization", np.ones((4, 4), "f"), {"training_mode": 1}, "works across axis 0"),
        ("DynamicQuantizeLinear", [], {"outputs": 3}, "would find one range for all the frames"),
        ("RandomNormalLike", [], {}, "draws random numbers"),
        ("NonZero", [], {}, "is not known to keep frames apart"),
        ("Relu", [], {"domain": "other"}, "is not known to keep frames apart"),
    ],
)
def test_a_refusal_names_the_node_and_the_reason(op, inputs, attributes, reason):
    def build(add, x):
        add(op, add("Neg", x), *inputs, name="culprit", **attributes)
        return add("Identity", "culprit_out")

    model = sketched(build)
    with pytest.raises(CannotBatch, match=f"^{op} {reason}$") as caught:
        for_batches(model, model)
    assert caught.value.node == "culprit_out"


def test_a_count_of_frames_cannot_become_the_size_of_another_axis():
    def build(add, x):
        return add("Expand", x, add("Gather", add("Shape", x), ints(0)))

    model = sketched(build, ["batch", 1])
    with pytest.raises(CannotBatch, match="Expand moves frames off axis 0"):
        for_batches(model, model)


@pytest.mark.parametrize(("shape", "kind"), [([], "a scalar"), (None, "of unknown rank")])
def test_an_input_with_no_axis_0_is_refused(shape, kind):
    model = sketched(lambda add, x: add("Neg", x, name="reader"), shape)
    with pytest.raises(CannotBatch, match=f"the input 'x' is {kind}") as caught:
        for_batches(model, model)
    assert caught.value.node == "reader_out"


def test_a_shape_that_crosses_the_cut_is_refused_on_both_sides():
    whole = sketched(lambda add, x: add("Reshape", add("Neg", x), add("Shape", x, name="shape")))
    graph = Graph.of(onnx.shape_inference.infer_shapes(whole))
    crossing = ["neg0_out", "shape_out"]
    with pytest.raises(CannotBatch, match="a shape or a constant leaves"):
        for_batches(whole, graph.extract([0, 1], ["x"], crossing))
    with pytest.raises(CannotBatch, match="Reshape takes 'shape_out' as a parameter"):
        for_batches(whole, graph.extract([2], crossing, graph.outputs))


def test_the_layers_after_one_that_mixes_frames_still_batch(tmp_path):
    sketch = Sketch()
    x = sketch.add("Softmax", sketch.input("x", [2, 4]), axis=0, name="mixer")
    path = save(sketch.model(sketch.dense(x, 4, 3)), tmp_path / "model.onnx")
    assert check_parts(path, roles_ending_at("mixer")) == ["Softmax works across axis 0"]


def test_no_weight_file_is_read(small_model):
    config = load_config({"model": str(small_model), "roles": WHOLE})
    model = compile_config(config).model
    whole = cut(model, config, model.graph.outputs).whole
    files = [weight.external_data[0] for weight in whole.graph.initializer if weight.external_data]
    assert files
    for file in files:
        file.value = "absent"
    assert for_batches(whole, whole).graph.initializer == whole.graph.initializer


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "roles"),
    [
        ("resnet18", roles_ending_at("layer1", "layer3")),
        ("resnet18", {"conv": {"until": "layer1", "tiles": 3}, "rest": {"nodes": 1}}),
        ("alexnet", roles_ending_at("flatten", ("fc1", 2))),
    ],
)
def test_built_in_models_batch(model, roles):
    shape = (1, 224, 224, 3) if model == "alexnet" else (1, 3, 224, 224)
    frames = [{"input": Sketch(seed).normal(*shape)} for seed in range(2)]
    assert check_parts(model, roles, frames, weights="random") == []


@needs_outside_data
@pytest.mark.parametrize(
    ("name", "refusals"),
    [
        ("mnist.onnx", []),
        ("ultraface-RFB-320.onnx", []),
        ("yunet_n_dynamic.onnx", []),
        pytest.param("RetinaFace_int.onnx", [], marks=pytest.mark.slow),
        pytest.param("vww_96.h5", [], marks=pytest.mark.slow),
        pytest.param(
            "yolov8n_int8.onnx",
            ["DynamicQuantizeLinear would find one range for all the frames"],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_other_peoples_models(name, refusals):
    assert check_parts(OUTSIDE_DATA / "models" / name) == refusals


@pytest.mark.slow
def test_a_text_encoder_batches_whole_and_cut():
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    frames = []
    for length, ids in enumerate(np.random.default_rng(0).integers(0, 30000, (3, 2, 9)), 5):
        mask = (np.arange(9) < length) * np.ones_like(ids)
        frames.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0})
    assert check_parts(path, WHOLE, frames) == []
    ends = [f"/encoder/layer.{n}/output/LayerNorm/Add_1_output_0" for n in (1, 3)]
    assert check_parts(path, roles_ending_at(*ends), frames) == []
