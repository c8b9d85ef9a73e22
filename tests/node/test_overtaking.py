import numpy as np

import layerline
from support.graphs import distinct_input, looping_model, save


def test_a_short_step_does_not_wait_for_a_long_one(processes, small_model, tmp_path):
    roles = {"whole": {"nodes": processes.node().address}}
    looping = {"model": str(save(looping_model(), tmp_path / "loop.onnx")), "roles": roles}
    with (
        layerline.connect(looping) as slow,
        layerline.connect({"model": str(small_model), "roles": roles}) as quick,
    ):
        frame = {"turns": np.array(1000), "x": np.ones(1000, np.float32)}
        while slow.infer(frame).hops[0].compute_ms < 200:
            frame["turns"] = np.array(frame["turns"] * 3)
        while quick.infer(distinct_input(0)).hops[0].compute_ms > 20:
            pass
        endless = slow.submit(frame | {"turns": np.array(10**15)})
        for number in range(50):
            if quick.infer(distinct_input(number)).hops[0].compute_ms > 20:
                break  # On a busy machine, and the next would not count as short.
        assert not endless.done()
