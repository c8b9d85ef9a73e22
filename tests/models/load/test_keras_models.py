"""Keras models that a caller holds in memory. Files go through the same conversion."""

import numpy as np
import pytest

from layerline.errors import ModelError
from layerline.models.load.keras import operators

from .helpers import (
    assert_equal,
    cut_after,
    deployment,
    imported,
    layer_names,
    run_cut,
    run_on_nodes,
    values,
)


def row(keras, shape, *layers, dtype="float32"):
    model = keras.Sequential([keras.Input(shape, name="x", dtype=dtype), *layers])
    random = np.random.default_rng(0)
    # Keras starts biases at 0 and gains at 1, which would hide their loss.
    model.set_weights(
        [w + random.uniform(0, 0.2, w.shape) * (w.ndim == 1) for w in model.get_weights()]
    )
    return model


def convolutions(keras):
    layers = keras.layers
    return row(
        keras,
        (8, 8, 4),
        layers.ZeroPadding2D(name="pad"),
        layers.Conv2D(8, 3, groups=2, activation="gelu", name="grouped"),
        layers.BatchNormalization(name="norm"),
        layers.Conv2D(6, 3, activation="relu", name="conv"),
        layers.UpSampling2D(3, name="up"),
        layers.Dropout(0.5, name="drop"),
        layers.Flatten(name="flat"),
        layers.Dense(200, activation="relu", name="large"),
        layers.Dense(5, activation="softmax", name="scores"),
    )


def test_every_layer_keeps_its_name_and_its_output_and_can_end_a_role(keras):
    original = convolutions(keras)
    names = [layer.name for layer in original.layers]
    model = imported(original)
    assert layer_names(model) == names
    assert (model.graph.inputs, model.graph.outputs) == (("x",), ("scores",))

    x = values(2, 8, 8, 4)
    outputs = run_cut(model, cut_after(*names[:-1]), {"x": x}, outputs=names[:-1])
    for layer in original.layers:
        x = np.asarray(layer(x))
        assert_equal(outputs[layer.name], x, atol=1e-5)


@pytest.mark.parametrize(
    ("before", "layer", "units"),
    [("pad", "grouped", 8), ("norm", "conv", 6), ("flat", "large", 200), ("large", "scores", 5)],
)
def test_dense_and_conv_layers_are_split_between_shards(keras, before, layer, units):
    original = convolutions(keras)
    model, x = imported(original), values(2, 8, 8, 4)
    roles = cut_after(before) | {"split": {"until": layer, "shards": 2}}
    assert_equal(run_cut(model, roles, {"x": x})["scores"], np.asarray(original(x)))
    sent = [edge.tensor for edge in deployment(model, roles).edges if edge.source == 2]
    assert [name.endswith(f":{units}]") for name in sent] == [True]


def test_a_large_kernel_is_stored_as_the_runtime_wants_it(keras3):
    model = imported(row(keras3, (4, 4, 256), keras3.layers.Conv2D(256, 3)))
    [conv] = [node for node in model.graph.nodes if node.op_type == "Conv"]
    assert tuple(model.graph.weights[conv.input[1]].dims) == (256, 256, 3, 3)


def twins(keras):
    layers = keras.layers
    tower = keras.Sequential(
        [keras.Input((4,)), layers.Dense(4, name="first"), layers.Dense(4, name="second")],
        name="tower",
    )
    head = keras.Sequential([keras.Input((4,)), layers.Dense(2, name="inner")], name="head")
    shared = layers.Dense(4, name="shared")
    right, left = keras.Input((4,), name="right"), keras.Input((4,), name="left")
    gap = layers.Subtract(name="gap")([shared(tower(left)), shared(tower(right))])
    return keras.Model([right, left], [head(gap), gap])


def test_nested_models_and_layers_that_are_called_twice_have_names(keras):
    original = twins(keras)
    model = imported(original)
    towers = [f"tower#{call}/{layer}" for call in (1, 2) for layer in ("first", "second")]
    assert set(layer_names(model)) == {*towers, "shared#1", "shared#2", "gap", "inner"}
    assert model.layers.find("head/inner") == model.layers.find("head") == ("head",)
    assert len(model.layers.find("shared")) == 2

    inputs = {"right": values(3, 4), "left": values(3, 4) ** 2}
    head, gap = original(list(inputs.values()))
    for end in ("tower#2/first", "tower#1", "tower", "first", "shared#1", "shared"):
        outputs = run_cut(model, cut_after(end), inputs)
        assert_equal(outputs["head"], np.asarray(head))
        assert_equal(outputs["gap"], np.asarray(gap))


def test_any_end_of_a_path_names_a_layer_and_a_dot_marks_no_block(keras3):
    def nest(name, *layers):
        return keras3.Sequential([keras3.Input((2,)), *layers], name=name)

    def dense(name):
        return keras3.layers.Dense(2, name=name)

    outer = nest(
        "outer", nest("one", dense("dw"), dense("a")), nest("two", dense("dw"), dense("b"))
    )
    layers = imported(nest("all", outer, dense("tf.math.x"), dense("tf.math.y"))).layers
    assert layers.find("one/dw") == layers.find("outer/one/dw") != layers.find("two/dw") != ()
    assert layers.find("one/a") == layers.find("a")
    assert {name for names in layers.blocks().values() for name in names} <= {
        "outer",
        "one",
        "two",
        "dw",
    }
    assert not layers.find("tf.math")


@pytest.mark.filterwarnings("ignore:When providing `inputs` as a dict")
def test_inputs_in_a_dict_go_by_their_keys_and_an_output_gives_way_to_them(keras):
    z, a = keras.Input((4,), name="z"), keras.Input((4,), name="a")
    original = keras.Model({"q": a, "p": z}, {"p": keras.layers.Subtract()([z, a])})
    p, q = values(2, 1, 4)
    assert_equal(run_cut(imported(original), cut_after(), {"p": p, "q": q})["p_output"], p - q)


def test_random_numbers_from_a_seed_are_refused_by_layer(keras3):
    x = keras3.Input((4,))
    noisy = keras3.layers.Dropout(0.5, name="noisy")(x, training=True)
    with pytest.raises(ModelError, match=r"draws random numbers from a seed \(in '.*noisy"):
        imported(keras3.Model(x, noisy))


def test_outputs_in_a_dict_go_by_their_keys(keras):
    x = keras.Input((6, 8), name="x")
    attended = keras.layers.MultiHeadAttention(2, 4, name="attention")(x, x)
    original = keras.Model({"x": x}, {"b": keras.layers.Dense(2)(attended + x), "a": attended})
    inputs = {"x": values(2, 6, 8)}
    outputs = run_cut(imported(original), cut_after("attention"), inputs)
    for name, expected in original(inputs).items():
        assert_equal(outputs[name], np.asarray(expected), atol=1e-5)


@pytest.mark.filterwarnings("ignore:Layer .gru. .* mask")
def test_a_mask_reaches_a_recurrent_layer_across_a_cut(keras):
    embedding = keras.layers.Embedding(9000, 32, mask_zero=True, name="words")
    original = row(keras, (None,), embedding, keras.layers.GRU(4, name="gru"), dtype="int32")
    x = np.array([[8999, 5, 0, 0], [1, 2, 3, 4]], np.int32)
    outputs = run_cut(imported(original), cut_after("words"), {"x": x})
    assert_equal(outputs["gru"], np.asarray(original(x)))


def test_an_lstm_with_large_weights_converts(keras3):
    model = imported(row(keras3, (5, 4), keras3.layers.LSTM(300)))
    assert "LSTM" in {node.op_type for node in model.graph.nodes}


def test_custom_layers_and_lambdas_run_on_nodes_and_the_model_is_left_as_it_was(keras3):
    class Cube(keras3.layers.Layer):
        def call(self, x):
            return x * x * x

    layers = keras3.layers
    original = row(keras3, (4,), Cube(name="cube"), layers.Lambda(lambda x: x + 1), layers.Dense(3))
    x = values(3, 4)
    outputs = run_on_nodes(
        {"roles": cut_after("cube")}, [{"x": v[None]} for v in x], model=original
    )
    assert_equal(outputs, original.predict(x, verbose=0))
    assert not any("call" in vars(layer) for layer in original.layers)


def test_a_conversion_that_changes_the_result_is_refused(keras3, monkeypatch):
    monkeypatch.setitem(operators._TRANSLATIONS, "Erfc", lambda op: op.end_with("Erf", *op.inputs))
    with pytest.raises(ModelError, match=r"output 'dense' then differs from TensorFlow's by up to"):
        imported(row(keras3, (4,), keras3.layers.Dense(4, activation="gelu", name="dense")))


def test_an_operator_that_onnx_lacks_is_named_with_its_layer(keras3):
    import tensorflow as tf

    with pytest.raises(ModelError, match=r"TensorFlow's Lgamma \(in '.*/odd/"):
        imported(row(keras3, (4,), keras3.layers.Lambda(lambda x: tf.math.lgamma(x), name="odd")))


def test_a_stateful_layer_is_refused(keras3):
    memory = keras3.layers.LSTM(2, stateful=True, name="memory")
    with pytest.raises(ModelError, match="'memory' is stateful"):
        imported(keras3.Sequential([keras3.Input((3, 2), batch_size=1), memory]))


def test_a_subclassed_model_works_once_it_is_given_inputs_as_the_message_says(keras3):
    class Residual(keras3.Model):
        def __init__(self, name):
            super().__init__(name=name)
            self.one = keras3.layers.Dense(4, name="one")
            self.two = keras3.layers.Dense(4, name="two")

        def call(self, x):
            return self.two(self.one(x)) + x

    original = Residual(name="net")
    with pytest.raises(ModelError, match=r"keras.Model\(x, model\(x\)\)"):
        imported(original)
    x = keras3.Input((4,), name="x")
    outputs = run_cut(imported(keras3.Model(x, original(x))), cut_after("one"), {"x": values(1, 4)})
    assert_equal(outputs["net"], np.asarray(original(values(1, 4))))
