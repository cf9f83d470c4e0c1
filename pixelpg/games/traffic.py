"""Traffic signals in the SUMO simulator, as a PettingZoo parallel environment.

sumo-rl runs the simulation and the yellow phases. Its own `parallel_env` is broken with
PettingZoo 1.28 and knows no neighbours, so this adapts its `SumoEnvironment`.
"""

import os
import weakref
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

import cv2
import numpy as np
from gymnasium import spaces

from pixelpg.errors import InputError, require, suggest

TRAFFIC = "pixelpg/Traffic-v0"  # Gymnasium's registry takes no PettingZoo environment
NETWORKS = {  # those that come with sumo-rl: the road file and the route file
    "2x2grid": ("2x2.net.xml", "2x2.rou.xml"),
    "3x3grid": ("3x3Grid2lanes.net.xml", "routes14000.rou.xml"),
    "4x4-Lucas": ("4x4.net.xml", "4x4c1c2c1c2.rou.xml"),
}
WAIT_WEIGHT = 0.2  # of a second at the head of a queue, against a queued vehicle (Chu et al. 2019)
WAIT_UNIT = 100.0  # seconds that are observed as 1
PICTURE_SIDE = 512
LIGHTS = {"g": (60, 220, 90), "y": (250, 210, 50), "r": (240, 60, 60)}


class TrafficEnv:
    """Each signal picks its next green phase every five seconds.

    It observes `traffic` (its phase, whether that may change yet, and each lane's density and
    queue) and `waiting` (how long each lane's first vehicle has stood). A mask holds a new phase
    for its minimum time. The reward is minus the queued vehicles and a fifth of those seconds.
    """

    metadata: ClassVar[dict[str, Any]] = {
        "name": "pixelpg_traffic_v0",
        "render_modes": ["rgb_array"],
        "render_fps": 10,
        "one_per_process": True,
    }
    _running: ClassVar[Any] = weakref.WeakValueDictionary()  # by process id

    def __init__(
        self,
        network: str = "2x2grid",
        routes: str = "",
        seconds: int = 3600,
        fixed_time: bool = False,
        render_mode: str | None = None,
    ) -> None:
        """With `fixed_time`, actions are ignored and the network's own programmes run."""
        if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds > 0:
            raise InputError(f"env.kwargs.seconds should be a number above 0, not {seconds!r}.")
        sumo_rl = _import_sumo_rl()
        roads, demand = _find_files(Path(sumo_rl.__path__[0], "nets"), str(network), str(routes))
        self._check_alone()
        try:
            self._simulation = sumo_rl.SumoEnvironment(
                str(roads),
                str(demand),
                num_seconds=seconds,
                fixed_ts=fixed_time,
                reward_fn=lambda signal: 0.0,  # ours shares its queries with the observation
                add_system_info=False,
                add_per_agent_info=False,
                sumo_warnings=False,
            )
        except require("libsumo", "traffic").TraCIException as error:
            raise InputError(f"SUMO can't load {roads}: {error}. Give a .net.xml file.") from None
        signals = self._simulation.traffic_signals
        if not signals:
            raise InputError(f"{roads} has no traffic signals. Add some with SUMO's netedit.")
        self.render_mode = render_mode
        self._names = {signal: f"signal_{index}" for index, signal in enumerate(signals)}
        self.possible_agents = list(self._names.values())
        self.agents: list[str] = []
        self.observation_spaces, self.action_spaces = {}, {}
        for key, name in self._names.items():
            self.action_spaces[name] = signals[key].action_space
            self.observation_spaces[name] = spaces.Dict(
                traffic=signals[key].observation_space,
                waiting=spaces.Box(0, np.inf, (len(signals[key].lanes),), np.float32),
                action_mask=spaces.MultiBinary(signals[key].num_green_phases),
            )
        self._roads = require("sumolib", "traffic").net.readNet(str(roads))
        self.neighbours = {
            self._names[key]: [name for other, name in self._names.items() if other in others]
            for key, others in _adjacent_signals(self._roads).items()
        }

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        self._check_alone()
        self._running[os.getpid()] = self
        # Without a seed, sumo-rl would replay the last episode's traffic.
        self._simulation.sumo_seed = "random"
        traffic = self._simulation.reset(seed=None if seed is None else seed % 2**31)
        self.agents = list(self.possible_agents)
        observations, _, infos = self._measure(traffic)
        return observations, infos

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        traffic, _, done, _ = self._simulation.step(
            {key: actions[name] for key, name in self._names.items()}
        )
        observations, rewards, infos = self._measure(traffic)
        terminated, truncated = (dict.fromkeys(self.agents, x) for x in (False, done["__all__"]))
        if done["__all__"]:
            self.agents = []
        return observations, rewards, terminated, truncated, infos

    def standing_times(self) -> list[float]:
        """Seconds for which each vehicle has stood still, or has waited for room to enter."""
        sumo = self._simulation.sumo
        inside = map(sumo.vehicle.getWaitingTime, sumo.vehicle.getIDList())
        return [*inside, *map(sumo.vehicle.getDepartDelay, sumo.simulation.getPendingVehicles())]

    def render(self) -> np.ndarray:
        """A map of the roads, lights and vehicles. SUMO's own viewer would need a display."""
        sumo = self._simulation.sumo
        low, high = np.array(self._roads.getBBoxXY())
        scale = 0.95 * PICTURE_SIDE / (high - low).max()

        def place(points: Any) -> Any:
            centred = (np.asarray(points) - (low + high) / 2) * [scale, -scale]
            return np.rint(centred + PICTURE_SIDE / 2).astype(np.int32)

        picture = np.full((PICTURE_SIDE, PICTURE_SIDE, 3), 24, np.uint8)
        lanes = [place(sumo.lane.getShape(lane)) for lane in sumo.lane.getIDList()]
        cv2.polylines(picture, lanes, False, (80, 80, 88), 3)
        for key in self._names:
            states = sumo.trafficlight.getRedYellowGreenState(key).lower()
            for lane, state in zip(sumo.trafficlight.getControlledLanes(key), states, strict=False):
                stop_line = place(sumo.lane.getShape(lane)[-1]).tolist()
                cv2.circle(picture, stop_line, 2, LIGHTS.get(state, LIGHTS["r"]), -1)
        for vehicle in sumo.vehicle.getIDList():
            spot = place(sumo.vehicle.getPosition(vehicle)).tolist()
            cv2.circle(picture, spot, 2, (235, 235, 255), -1)
        return picture

    def close(self) -> None:
        if self._running.get(os.getpid()) is self:
            self._simulation.close()
            del self._running[os.getpid()]

    def _check_alone(self) -> None:
        if self._running.get(os.getpid(), self) is not self:
            raise InputError(
                "SUMO runs one simulation in a process, and another traffic environment is open. "
                "Close that one first, or set env.backend=process."
            )

    def _measure(self, traffic: dict[str, np.ndarray]) -> tuple[dict, dict, dict]:
        sumo = self._simulation.sumo
        observations, rewards = {}, {}
        for key, signal in self._simulation.traffic_signals.items():
            fronts = (sumo.lane.getLastStepVehicleIDs(lane)[-1:] for lane in signal.lanes)
            waits = [sum(map(sumo.vehicle.getWaitingTime, front)) for front in fronts]
            free = signal.time_since_last_phase_change >= signal.yellow_time + signal.min_green
            legal = free | (np.arange(signal.num_green_phases) == signal.green_phase)
            observations[self._names[key]] = {
                "traffic": traffic[key],
                "waiting": np.array(waits, np.float32) / WAIT_UNIT,
                "action_mask": legal.astype(np.int8),
            }
            rewards[self._names[key]] = -(signal.get_total_queued() + WAIT_WEIGHT * sum(waits))
        return observations, rewards, {name: {} for name in observations}


def _import_sumo_rl() -> ModuleType:
    # Both are read on import. Without the second, every query crosses a socket, 13 times slower.
    os.environ.setdefault("SUMO_HOME", require("sumo", "traffic").SUMO_HOME)
    os.environ.setdefault("LIBSUMO_AS_TRACI", "quiet")
    require("traci", "traffic")  # before libsumo, which would leave it half imported
    require("libsumo", "traffic")
    return require("sumo_rl", "traffic")


def _find_files(bundled: Path, network: str, routes: str) -> tuple[Path, Path]:
    if network in NETWORKS:
        roads, demand = (bundled / network / name for name in NETWORKS[network])
    elif not (roads := Path(network)).is_file():
        raise InputError(
            f"unknown network {network!r}.{suggest(network, NETWORKS)} Set env.kwargs.network to "
            f"one of {', '.join(NETWORKS)}, or to the path of a .net.xml file."
        )
    elif not routes:
        raise InputError(f"{network} needs traffic. Set env.kwargs.routes to a .rou.xml file.")
    if routes and not (demand := Path(routes)).is_file():
        raise InputError(f"there is no file {routes}. Check env.kwargs.routes.")
    return roads, demand


def _adjacent_signals(roads: Any) -> dict[str, set[str]]:
    """Two signals are neighbours if a road leads from one to the other and passes no third."""
    adjacent: dict[str, set[str]] = {signal.getID(): set() for signal in roads.getTrafficLights()}
    for signal in roads.getTrafficLights():
        ahead = [out.getEdge() for _, out, _ in signal.getConnections()]
        visited = set(ahead)
        while ahead:
            road = ahead.pop()
            if (other := road.getTLS()) is None:
                ahead += set(road.getOutgoing()) - visited
                visited |= set(road.getOutgoing())
            elif other is not signal:
                adjacent[signal.getID()].add(other.getID())
                adjacent[other.getID()].add(signal.getID())
    return adjacent
