import json
import sys
from contextlib import closing

import pytest

import pixelpg
from pixelpg.games.traffic import TrafficEnv

pytest.importorskip("sumo", reason="needs the traffic extra")


def drive(phase, seed=0, **options):
    """The rewards of 100 seconds in which every signal asks for one phase."""
    with closing(TrafficEnv(seconds=100, **options)) as env:
        env.reset(seed=seed)
        path = []
        while env.agents:
            observations, rewards, terminated, truncated, _ = env.step(
                dict.fromkeys(env.agents, phase)
            )
            assert all(env.observation_space(a).contains(x) for a, x in observations.items())
            path.append(sum(rewards.values()))
        assert len(path) == 20 and all(truncated.values()) and not any(terminated.values())
        return path, observations["signal_0"], max(env.standing_times())


def test_a_light_that_stays_red_builds_up_waiting():
    rewards, observation, longest = drive(phase=1)  # left turns, which nobody takes
    assert rewards[-1] < rewards[10] < 0
    assert 50 < 100 * observation["waiting"].max() <= longest + 1e-3


def test_the_seed_sets_the_traffic_and_fixed_time_ignores_actions():
    first, again = (drive(phase, fixed_time=True)[0] for phase in (0, 1))
    assert first == again != drive(0, seed=1, fixed_time=True)[0]


def test_the_mask_holds_a_new_phase_for_its_minimum_time():
    with closing(TrafficEnv()) as env:
        env.reset(seed=0)
        steps = [env.step(dict.fromkeys(env.agents, 2))[0]["signal_0"] for _ in range(4)]
    masks = [observation["action_mask"].tolist() for observation in steps]
    assert masks == [[1, 0, 0, 0], [1, 1, 1, 1], [0, 0, 1, 0], [1, 1, 1, 1]]


def test_neighbours_are_the_next_signals_along_the_roads():
    graph = TrafficEnv("4x4-Lucas").neighbours
    assert sorted(map(len, graph.values())) == [2] * 4 + [3] * 8 + [4] * 4
    assert all(agent in graph[other] for agent, others in graph.items() for other in others)


def test_two_environments_never_share_one_simulation():
    with closing(TrafficEnv()) as first, closing(TrafficEnv()) as second:
        first.reset(seed=0)
        with pytest.raises(pixelpg.InputError, match="one simulation"):
            second.reset(seed=0)
        assert first.step(dict.fromkeys(first.agents, 0))[0].keys() == set(first.agents)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"network": "2x2"}, "2x2grid"),
        ({"network": __file__}, "env.kwargs.routes"),
        ({"network": __file__, "routes": __file__}, "can't load"),
        ({"routes": "missing.rou.xml"}, "no file"),
        ({"seconds": 0}, "seconds"),
    ],
)
def test_bad_arguments_are_refused(options, cause):
    with pytest.raises(pixelpg.InputError, match=cause):
        TrafficEnv(**options)


def test_a_missing_extra_is_named(cli, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "sumo", None)
    code, _, error = cli("train", "pixelpg/Traffic-v0", "--out", tmp_path / "run")
    assert code == 2 and '".[traffic]"' in error


def test_ma2c_trains_evaluates_and_records_with_a_process_for_each_simulation(cli, tmp_path):
    run, film = tmp_path / "run", tmp_path / "play.gif"
    settings = ["env.count=2", "env.kwargs.seconds=40", "learn.rollout_steps=9"]
    flags = ["--preset=ma2c", "--steps=16", *(f"--set={setting}" for setting in settings)]
    assert cli("train", "pixelpg/Traffic-v0", "--out", run, *flags)[0] == 0
    line = json.loads((run / "metrics.jsonl").read_text())
    assert line["episodes"] == 2 and all(f"signal_{i}/loss" in line for i in range(4))
    first, second = json.loads(cli("eval", run, "--episodes=2", "--json")[1])["returns"]
    assert first != second and max(first, second) < 0
    assert cli("record", run, "--episodes=1", "--out", film)[0] == 0
    assert film.read_bytes().startswith(b"GIF8")
