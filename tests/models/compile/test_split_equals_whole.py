import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import layerline
from support.graphs import Whole, assert_equal_outputs, compiled, run_slices, save
from support.random_graphs import RandomGraph

randoms = st.randoms(use_true_random=True)  # Seeded by Hypothesis, and evenly spread.


@settings(max_examples=250)
@given(randoms)
def test_random_graphs_cut_at_random_equal_the_uncut_model(tmp_path, random):
    graph = RandomGraph(random)
    path = save(graph.model, tmp_path / "random.onnx")
    cut = compiled(path, graph.roles(lambda count: [1] * count))
    inputs = graph.feed(batch=random.randint(1, 3))
    assert_equal_outputs(run_slices(cut, inputs), Whole(path)(inputs))


@pytest.mark.slow
@settings(max_examples=40)
@given(randoms)
def test_they_do_over_real_nodes_that_hold_several_parts(tmp_path, nodes, random):
    def places(count):
        addresses = random.sample(nodes, random.randint(count, len(nodes)))
        return [addresses[start::count] for start in range(count)]

    graph = RandomGraph(random)
    path = save(graph.model, tmp_path / "random.onnx")
    frames = [graph.feed(batch=random.randint(1, 3)) for _ in range(6)]
    with layerline.connect({"model": str(path), "roles": graph.roles(places)}) as cluster:
        for inputs, result in zip(frames, cluster.map(frames), strict=True):
            assert_equal_outputs(result.outputs, Whole(path)(inputs))
