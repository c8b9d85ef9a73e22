"""The process that owns a run's actors. Ray ends them when it ends, as it does with its launcher.

Ray's driver takes over signals, prints, retries for minutes, and exits when it loses the head, so
it is kept out of the launcher's process. It reads one line of JSON, and answers with several.
"""

import json
import os
import re
import sys
import threading
import time
from typing import Any

import psutil
import ray
from ray._private.state import available_resources_per_node
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...core.values import DEFAULT_ENGINE
from ...errors import ClusterError, packages_of
from ...release import VERSION
from .actor import LayerlineNode, has_package
from .placement import Resources, room, spread

_LOOK_AGAIN_S = 0.5
_RAYLET = "raylet.exe" if sys.platform == "win32" else "raylet"


class _Driver:
    def __init__(self, request: dict[str, Any]) -> None:
        self._request = request
        self._needs = {"CPU": request["threads"]}
        self._needs |= {"memory": request["memory"]} if request["memory"] else {}
        # What Ray prints must not get between the answers.
        self._answers = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)

    def run(self) -> None:
        try:
            self._connect()
            self._answer(connected=True)
            self._keep_nodes(spread(self._request["counts"], self._wait_for_room()))
        except ClusterError as error:
            self._answer(error=str(error))
        except Exception as error:
            self._answer(error=f"Ray at {self._request['address']} failed: {_cause(error)}.")

    def _answer(self, **fields: object) -> None:
        print(json.dumps(fields), file=self._answers, flush=True)

    def _connect(self) -> None:
        address = self._request["address"]
        os.chdir(os.sep)  # Ray puts this folder on the actors' import path.
        if not any(each.info["name"] == _RAYLET for each in psutil.process_iter(["name"])):
            raise ClusterError(
                "Ray does not run on this machine, which must be one of the cluster's hosts. "
                f"To join without taking work:\n  ray start --address={address} --num-cpus=0"
            )
        try:
            ray.init(address, log_to_driver=False)
        except Exception as error:
            raise ClusterError(
                f"cannot join Ray at {address}: {_cause(error)}.\n"
                f"`ray status --address={address}` must work here first."
            ) from None

    def _wait_for_room(self) -> dict[str, int]:
        wanted, deadline = sum(self._request["counts"]), time.monotonic() + self._request["wait"]
        whole = {host["NodeID"]: host["Resources"] for host in ray.nodes() if host["Alive"]}
        if (places := sum(self._rooms(whole).values())) < wanted:
            raise ClusterError(
                f"{self._demand()}, but Ray's hosts have room for {places}. Add hosts, or lower "
                "the counts, `threads` or `memory` in the config."
            )
        has_said = False
        while (places := sum((free := self._free_rooms()).values())) < wanted:
            shortage = f"{self._demand()}, and other jobs on Ray leave room for {places}"
            if time.monotonic() >= deadline:
                raise ClusterError(f"{shortage}. `ray status` shows what is in use.")
            if not has_said:
                self._answer(notice=f"Waiting: {shortage}")
                has_said = True
            time.sleep(_LOOK_AGAIN_S)
        self._answer(placed=True)
        return free

    def _free_rooms(self) -> dict[str, int]:
        return self._rooms(available_resources_per_node())

    def _rooms(self, hosts: dict[str, Resources]) -> dict[str, int]:
        return {host: room(has, self._needs) for host, has in hosts.items()}

    def _demand(self) -> str:
        request = self._request
        nodes, cpus, memory = sum(request["counts"]), request["threads"], request["memory"]
        each = f"{cpus} CPU{'s' * (cpus != 1)}" + (f" and {memory / 1e6:,.0f} MB" if memory else "")
        return f"the config has {nodes} node{'s' * (nodes != 1)} of {each}"

    def _environment(self, host: str) -> dict[str, Any] | None:
        """Ray installs an engine that the host lacks, in a copy of its Python environment."""
        engine = self._request["engine"]
        if engine == DEFAULT_ENGINE:
            return None
        there = NodeAffinitySchedulingStrategy(host, soft=False)
        look = ray.remote(num_cpus=0, scheduling_strategy=there)(has_package)
        if ray.get(look.remote(engine)):
            return None
        self._answer(notice=f"Ray installs {engine} on a host that lacks it")
        return {"pip": packages_of(engine)}

    def _keep_nodes(self, hosts: list[str]) -> None:
        request = self._request
        ray.cloudpickle.register_pickle_by_value(sys.modules[LayerlineNode.__module__])
        kind = ray.remote(
            num_cpus=request["threads"],
            memory=request["memory"],
            max_restarts=-1,
            max_task_retries=-1,
        )(LayerlineNode)
        environments = {host: self._environment(host) for host in set(hosts)}
        actors = [
            kind.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(
                    host, soft=True, _spill_on_unavailable=True
                ),
                runtime_env=environments[host],
            ).remote(VERSION, request["threads"], request["memory"])
            for host in hosts
        ]
        key = request["certificate"].encode(), request["private"].encode()
        calls = {actor.next_address.remote(*key, None): node for node, actor in enumerate(actors)}
        while calls:
            [call], _ = ray.wait(list(calls))
            node, answer = calls.pop(call), ray.get(call)
            self._answer(node=node, **answer)
            if "address" in answer:
                calls[actors[node].next_address.remote(*key, answer["address"])] = node


def _cause(error: Exception) -> str:
    """Ray puts tracebacks inside its messages."""
    traceback = r"Traceback \(most recent call last\):\n(?:  .*\n)*(?:[\w.]+: )?"
    return re.sub(traceback, "", str(error.__cause__ or error)).strip().rstrip(".!")


def _end_with_input() -> None:
    while os.read(0, 1024):
        pass
    os._exit(0)


if __name__ == "__main__":
    driver = _Driver(json.loads(sys.stdin.readline()))
    threading.Thread(target=_end_with_input, daemon=True).start()
    driver.run()
    threading.Event().wait()
