import numpy as np
import pytest

from layerline.errors import ModelError
from support.graphs import Sketch, compiled, save

ONES = np.ones(4, np.float32)


def after_a_conv(tmp_path, layer, shape=(1, 4, 8, 8)):
    sketch = Sketch()
    x = sketch.add("Conv", sketch.input("x", shape), sketch.normal(4, 4, 1, 1), name="conv")
    return save(sketch.model(layer(sketch, sketch.add("Relu", x))), tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("GlobalAveragePool", [], {}),
        ("Flatten", [], {}),
        ("InstanceNormalization", [ONES, ONES], {}),
        ("ReduceMean", [], {"axes": [2, 3]}),
        ("Softmax", [], {"axis": 2}),
        ("LayerNormalization", [np.ones((8, 8), np.float32)], {"axis": 2}),
        ("Concat", ["relu1_out"], {"axis": 2}),
        ("Pad", [np.array([0, 0, 1, 0] * 2)], {"mode": "wrap"}),
        ("Resize", ["", np.array([1, 1, 2, 2], np.float32)], {"mode": "linear"}),
        ("Resize", ["", np.array([1, 1, 1.5, 2], np.float32)], {}),
        ("Resize", ["", np.array([1, 1, 3, 3], np.float32)], {"nearest_mode": "floor"}),
        ("ConvTranspose", [np.ones((4, 4, 2, 2), np.float32)], {}),
    ],
)
def test_a_layer_that_mixes_rows_is_named_with_where_to_end(tmp_path, op, inputs, attributes):
    def layer(sketch, x):
        return sketch.add(op, x, *inputs, name="odd", **attributes)

    message = f"role 'all' has tiles, but its layer 'odd' .*{op}.* End the role at 'conv'"
    with pytest.raises(ModelError, match=message):
        compiled(after_a_conv(tmp_path, layer), {"all": {"tiles": 2}})


def test_squeeze_and_excite_needs_the_whole_picture(tmp_path):
    def layer(sketch, x):
        means = sketch.add("GlobalAveragePool", x, name="squeeze")
        return sketch.add("Mul", x, sketch.add("Conv", means, sketch.normal(4, 4, 1, 1)))

    with pytest.raises(ModelError, match=r"'squeeze' needs the whole picture.* at 'conv'"):
        compiled(after_a_conv(tmp_path, layer), {"all": {"tiles": 2}})


def test_rows_cannot_meet_columns(tmp_path):
    def layer(sketch, x):
        return sketch.add("Add", x, sketch.add("Transpose", x, perm=[0, 1, 3, 2]))

    with pytest.raises(ModelError, match="needs the whole of"):
        compiled(after_a_conv(tmp_path, layer), {"all": {"tiles": 2}})


def test_a_dense_layer_has_no_rows(small_model):
    with pytest.raises(ModelError, match=r"'fc1' needs the whole .* `nodes` in place of `tiles`"):
        compiled(small_model, {"one": {"until": "flatten", "nodes": 1}, "two": {"tiles": 2}})


def test_there_cannot_be_more_tiles_than_rows(small_model):
    with pytest.raises(ModelError, match="has 8 tiles, but its layer 'conv' has only 7 rows"):
        compiled(small_model, {"one": {"until": "conv", "tiles": 8}, "two": {"nodes": 1}})


def test_a_tile_whose_rows_are_all_skipped_is_named(tmp_path):
    def layer(sketch, x):
        return sketch.add("MaxPool", x, kernel_shape=[3, 3], strides=[3, 3])

    roles = {"one": {"until": "conv", "tiles": 4}, "two": {"tiles": 2}}
    with pytest.raises(ModelError, match="no later layer reads the rows of tile 4"):
        compiled(after_a_conv(tmp_path, layer), roles)


def test_a_role_that_would_only_join_cannot_have_tiles(tmp_path):
    roles = {"one": {"until": "conv", "tiles": 2}, "two": {"tiles": 2}}
    with pytest.raises(ModelError, match="'two' has tiles, but no layer to split"):
        compiled(after_a_conv(tmp_path, lambda _, x: x), roles)


def test_an_open_size_must_be_settled(tmp_path):
    path = after_a_conv(tmp_path, lambda _, x: x, shape=(1, 4, "height", "width"))
    with pytest.raises(ModelError, match=r"leaves the size of 'x' open.*`size: \[HEIGHT, WIDTH\]`"):
        compiled(path, {"all": {"tiles": 2}})


def test_a_size_that_a_frame_chooses_cannot_be_tiled(tmp_path):
    sketch = Sketch()
    x, pads = sketch.input("x", [1, 4, 8, 8]), sketch.input("pads", [8], np.int64)
    x = sketch.add("Conv", sketch.add("Pad", x, pads, name="pad"), sketch.normal(4, 4, 1, 1))
    path = save(sketch.model(x), tmp_path / "m.onnx")
    with pytest.raises(ModelError, match="reads 'pad_out', whose size may vary by frame"):
        compiled(path, {"one": {"until": "pad", "nodes": 1}, "two": {"tiles": 2}})
