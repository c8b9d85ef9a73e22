"""A running pipeline whose nodes get other addresses, as they do on Ray. It needs no Ray."""

from contextlib import ExitStack

from layerline.cluster.load import load_config
from layerline.initializer import blocking
from layerline.launchers.running import open_cluster
from layerline.sources.items import as_frame
from support.graphs import Whole, assert_equal_outputs, distinct_input


def test_frames_in_flight_survive_moves_to_new_and_to_reused_addresses(nodes, small_model):
    def config(front, back):
        roles = {"front": {"until": "flatten", "nodes": front}, "back": {"nodes": back}}
        return load_config({"model": str(small_model), "roles": roles})

    async def relocate(to):
        pipeline.relocate(to)

    def submit(number):
        return number, pipeline.submit(as_frame(distinct_input(number)))

    a, b, c, d, _ = nodes
    whole = Whole(small_model)
    with ExitStack() as resources:
        pipeline = open_cluster(resources, config([a], [b]), start_nodes=False).pipeline
        # A restarted node may get the port that it, or another, had before.
        for step, (front, back) in enumerate([(a, c), (d, c), (b, d), (d, b), (b, b), (a, c)]):
            earlier = [submit(100 * step + number) for number in range(20)]
            blocking.run(relocate(config([front], [back])))
            for number, future in [*earlier, submit(100 * step + 20)]:
                result = future.result(60)
                assert_equal_outputs(result.outputs, whole(distinct_input(number)))
            assert [hop.address for hop in result.hops] == [front, back]
        assert {node.address for node in blocking.run(pipeline.stats()).nodes} == {a, b, c, d}
