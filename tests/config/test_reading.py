import gymnasium as gym
import numpy as np
import pytest

from pixelpg import InputError
from pixelpg.algorithms import learner_tables, preset_names
from pixelpg.config.layers import parse_assignments, to_toml, validate
from pixelpg.planning.inherit import user_layer
from tests.config.recipes import resolve
from tests.plans import plan_for

TIDY = 'algo = "dqn"\nsteps = 1000000\ndevice = "cpu"\n[optim]\nlr = 0.001\n'


@pytest.fixture
def read(tmp_path):
    def call(content):
        path = tmp_path / "settings.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return validate(user_layer(None, path, {}), learner_tables())

    return call


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TIDY,
        TIDY.replace("\n", "\r\n"),
        TIDY.replace("1000000", "1e6"),
        TIDY.replace("1000000", "1_000_000"),
        TIDY.replace("1000000", '"1_000_000"'),
        TIDY.replace("dqn", "DQN").replace("cpu", " CPU "),
        TIDY.replace("0.001", '"1e-3"'),
        TIDY.replace("[optim]\nlr", "optim.lr"),
        TIDY.replace("[optim]\nlr", '"optim.lr"'),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_settings(saved, read):
    config = read(saved)
    assert (config.algo, config.steps, config.device, config.optim.lr) == (
        "dqn",
        10**6,
        "cpu",
        1e-3,
    )
    assert config == read(TIDY)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TIDY.encode("utf-16"), "Save it again as UTF-8"),
        (TIDY.replace("1000000", "1,000,000"), "line 2"),
        (TIDY.replace("1000000", '"100.000"'), "steps should be a whole number"),
        (TIDY.replace("1000000", "1.5"), "steps should be"),
        (TIDY.replace("1000000", "9" * 5000), "isn't valid TOML"),
        (TIDY.replace('"dqn"', "dqn"), "line 1"),
        (TIDY[:-9] + " =", "isn't valid TOML"),
        (TIDY + "lr = 1\n", "line 6"),
        ("learn.gamma = true", "learn.gamma should be a number"),
        ("Steps = 5", "Did you mean 'steps'"),
        ("lr = 0.1", "Did you mean 'optim.lr'"),
        ("teams.red.optim.lrr = 0.1", "Did you mean 'teams.red.optim.lr'"),
        ("version = 99\nnovelty = 1", "reads format 99"),
        ("env.kwargs.day = 2024-01-01", "can't be saved with the run"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_file_that_cant_be_read_names_the_cause(content, cause, read):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        ("#" * 1_000_001, "limit of 1 MB"),
        ("env.kwargs.a = " + "[" * 17 + "]" * 17, "limit of 16 levels"),
        ("env.kwargs.a = " + "[" * 100_000, "limit of 16 levels"),
        ("a" + ".a" * 400_000 + " = 1", "limit of 16 levels"),
        ("[a" + " . 'b'.\"c\"" * 90_000 + "]", "limit of 16 levels"),
        ("frames.size = 1025", "1024"),
        ("env.count = 20000", "16384"),
        (f"model.hidden = {[8] * 17}", "at most 16"),
    ],
    ids=lambda value: value[:20],
)
def test_settings_past_a_limit_are_refused(content, limit, read):
    with pytest.raises(InputError, match=limit):
        read(content)


def test_settings_too_large_to_read_back_are_refused_before_the_run():
    with pytest.raises(InputError, match="limit of 1 MB"):
        plan_for({"env.kwargs.map": np.zeros(200_000)}, lambda map: gym.make("CartPole-v1"))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3", 3),
        ("-.5", -0.5),
        ("1e-3", 0.001),
        ("True", True),
        ("1,2", [1, 2]),
        ('"3"', "3"),
        ("007", "007"),
        ("4x4", "4x4"),
        ("2024-01-01", "2024-01-01"),
        ("7 # of 9", "7 # of 9"),
        ("C:\\maps\\a=b.txt", "C:\\maps\\a=b.txt"),
        ("", ""),
    ],
)
def test_set_reads_numbers_and_lists_and_leaves_text_alone(text, value):
    parsed = parse_assignments([f"env.kwargs.x={text}"])["env"]["kwargs"]["x"]
    assert (parsed, type(parsed)) == (value, type(value))


def test_one_width_is_a_list_of_one():
    model = validate(parse_assignments(["model.hidden=64", "model.branches="])).model
    assert (model.hidden, model.branches) == ((64,), ())


def test_flags_beat_the_file_which_beats_the_preset_which_beats_the_recipe():
    file = {"steps": 5, "ppo": {"minibatch": 7}}
    config = resolve(user_layer("PPO-MLP", file, {"steps": 9, "seed": None}), "vector")
    assert (config.steps, config.ppo.minibatch, config.ppo.epochs) == (9, 7, 10)
    assert resolve({}, "vector").ppo.epochs != 10


@pytest.mark.parametrize("preset", [None, *preset_names()])
def test_a_written_config_reads_back_the_same_whatever_the_recipe(preset, tmp_path):
    kwargs = {"env": {"kwargs": {"a.b": 'é "x"\n', "n": [1, 2.0]}}}
    config = resolve(user_layer(preset, kwargs, {}), "pixels")
    (path := tmp_path / "config.toml").write_text(to_toml(config), "utf-8")
    again = resolve(user_layer(None, path, {}), "atari")
    assert to_toml(again) == to_toml(config)


def test_settings_in_format_1_get_nothing_that_was_added_since():
    old, new = (resolve({"version": version}, "motion") for version in (1, 2))
    assert new.model.differences and not old.model.differences
