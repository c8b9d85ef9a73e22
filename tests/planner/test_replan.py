"""A config without roles, with a planner whose plans are known, and with shorter waits."""

import logging
from dataclasses import replace

import pytest

import layerline
from layerline.cluster.config import Replicas, Role
from layerline.launchers import running
from layerline.planner import first_plan, presence, replan
from support.checked import Load, eventually
from support.graphs import distinct_input
from support.processes import free_addresses


@pytest.fixture(autouse=True)
def planner(monkeypatch, caplog):
    class FirstTwo:
        """Gives a half to each of the first two nodes."""

        unmeasurable = None

        def __init__(self, model, config, typical):
            self._config, self.model = config, model

        def plan(self, present):
            chosen = [address for address in self._config.spares if address in present]
            if self.unmeasurable in chosen:
                raise layerline.ClusterError("a node fails while it is measured.")
            if len(chosen) < 2:
                raise layerline.ClusterError("half of the model has no room.")
            front, back = ((Replicas((address,)),) for address in chosen[:2])
            roles = (Role("front", front, ("flatten",)), Role("back", back))
            return replace(self._config, roles=roles, spares=())

    caplog.set_level(logging.INFO, "layerline")
    monkeypatch.setattr(running, "_planner_for", FirstTwo)
    monkeypatch.setattr(presence, "LOST_AFTER_S", 0.2)
    monkeypatch.setattr(presence, "FIRST_PROBATION_S", 0)
    monkeypatch.setattr(replan, "_CALL_EVERY_S", 0.2)
    monkeypatch.setattr(first_plan, "SPARE_REPLICA_WAIT_S", 0)
    return FirstTwo


def unplanned(model, *nodes):
    return {"model": str(model), "nodes": list(nodes)}


def test_a_node_that_is_absent_at_first_is_used_and_then_done_without(
    processes, nodes, small_model
):
    [late], (b, c) = free_addresses(1), nodes[:2]
    with (
        layerline.connect(unplanned(small_model, late, b, c)) as cluster,
        Load(cluster, small_model) as load,
    ):
        load.wait_for_route(front=b, back=c)
        node = processes.node(listen=late)
        load.wait_for_route(front=late, back=b)
        node.process.kill()
        load.wait_for_route(front=b, back=c)


@pytest.mark.slow
def test_an_equal_plan_changes_nothing(processes, nodes, small_model, caplog):
    unused = processes.node()
    with layerline.connect(unplanned(small_model, *nodes[:2], unused.address)) as cluster:
        unused.process.kill()
        eventually(lambda: "The plan stays" in caplog.text)
        assert cluster.stats()["changes"] == 0


@pytest.mark.slow
def test_if_nothing_fits_what_is_left_it_waits_and_gives_the_planners_reason(
    processes, nodes, small_model
):
    needed = processes.node()
    with layerline.connect(unplanned(small_model, nodes[0], needed.address), wait=8) as cluster:
        needed.process.kill()
        needed.process.wait()
        with pytest.raises(layerline.ClusterError, match=r"(?s)gave up after 8 s.*has no room"):
            cluster.infer(distinct_input(0))
        processes.node(listen=needed.address).log.wait_for("Ready to run")
        cluster.infer(distinct_input(0))
        assert cluster.stats()["changes"] == 0


@pytest.mark.slow
def test_a_newcomer_that_cannot_be_measured_does_not_hinder_recovery(
    processes, nodes, small_model, planner, caplog
):
    [planner.unmeasurable], doomed = free_addresses(1), processes.node()
    config = unplanned(small_model, planner.unmeasurable, doomed.address, *nodes[:2])
    with layerline.connect(config) as cluster, Load(cluster, small_model) as load:
        processes.node(listen=planner.unmeasurable)
        eventually(lambda: "while it is measured" in caplog.text)
        load.go_on()
        doomed.process.kill()
        load.wait_for_route(front=nodes[0], back=nodes[1])


def test_a_start_with_too_few_nodes_names_the_missing_and_the_planners_reason(nodes, small_model):
    [absent] = free_addresses(1)
    with pytest.raises(layerline.ClusterError) as refusal:
        layerline.connect(unplanned(small_model, nodes[0], absent), wait=0)
    assert f"layerline node --listen {absent}" in str(refusal.value)
    assert "has no room" in str(refusal.value)
    with pytest.raises(layerline.ClusterError, match=r"^half of the model"):
        layerline.connect(unplanned(small_model, nodes[0]))


@pytest.mark.slow
def test_apply_ends_the_planning_and_takes_it_up_again(processes, nodes, small_model):
    doomed, (b, c, d) = processes.node(), nodes[:3]
    config = unplanned(small_model, doomed.address, b, c)
    by_hand = {"model": str(small_model), "roles": {"whole": {"nodes": [d]}}}
    with layerline.connect(config) as cluster, Load(cluster, small_model) as load:
        cluster.apply(by_hand)
        load.wait_for_route(whole=d)
        cluster.apply(config)
        load.wait_for_route(front=doomed.address, back=b)
        with pytest.raises(layerline.ClusterError, match="`memory`"):
            cluster.apply(by_hand | {"hosts": {"default": {"memory": "40MB"}}})
        doomed.process.kill()
        load.wait_for_route(front=b, back=c)


@pytest.mark.slow
def test_a_node_that_dies_between_the_plan_and_the_start_is_planned_without(
    processes, nodes, small_model, planner, monkeypatch
):
    doomed, plan = processes.node(), planner.plan

    def plan_and_kill(self, present):
        doomed.process.kill()
        doomed.process.wait()
        return plan(self, present)

    monkeypatch.setattr(planner, "plan", plan_and_kill)
    with layerline.connect(unplanned(small_model, doomed.address, *nodes[:2]), wait=1e6) as cluster:
        assert [hop.address for hop in cluster.infer(distinct_input(0)).hops] == nodes[:2]
