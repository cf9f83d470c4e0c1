from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

from pixelpg.games.slingshot import art, levels, observation
from pixelpg.games.slingshot.env import SlingshotEnv
from pixelpg.games.slingshot.levels import Level, Target, Wall

OPEN_FIELD = Level(walls=(), targets=())


def best_angle(level):
    """The middle of the widest run of angles that hit one target. Repeat it to clear a level."""
    hits = [levels.shoot(level, angle).hit for angle in range(levels.ANGLES)]
    widest, start = range(0), 0
    for angle, hit in enumerate(hits):
        if hit != hits[start]:
            start = angle
        if hit is not None and angle + 1 - start > len(widest):
            widest = range(start, angle + 1)
    if not widest:
        raise ValueError("no target of this level can be hit")
    return widest[len(widest) // 2]


def play(env, seed, policy):
    env.reset(seed=seed)
    rewards, over = [], False
    while not over:
        _, reward, over, truncated, _ = env.step(policy(env.level))
        assert not truncated
        rewards.append(reward)
    return rewards


def fixed_sequence_score(sample, angles):
    total = 0.0
    for start in sample:
        level = start
        for angle in angles[: len(start.targets)]:
            level = levels.after(level, levels.shoot(level, angle))
        total += 1 - len(level.targets) / len(start.targets)
    return total / len(sample)


def pixels_of(picture, colour):
    return (picture == colour).all(axis=2)


@pytest.mark.filterwarnings("error")
def test_passes_gymnasiums_checker():
    env = gym.make(EnvSpec("Slingshot-v0", entry_point=SlingshotEnv)).unwrapped
    check_env(env)
    assert env.observation_space.shape == (84, 84, 3)
    assert env.action_space == gym.spaces.Discrete(90)


def test_the_solver_clears_every_level():
    env, shot_counts = SlingshotEnv(), set()
    for seed in range(600):
        rewards = play(env, seed, best_angle)
        assert sum(rewards) == 1.0
        assert min(rewards) > 0
        shot_counts.add(len(rewards))
    assert shot_counts == {1, 2, 3}


def test_every_target_forgives_a_few_degrees_of_error():
    for seed in range(300):
        level = levels.generate_level(seed)
        hits = [levels.shoot(level, angle).hit for angle in range(90)]
        for target in level.targets:
            assert any(hits[first : first + 7] == [target] * 7 for first in range(90))


def test_random_play_scores_under_three_tenths():
    env, rng = SlingshotEnv(), np.random.default_rng(0)
    scores = [sum(play(env, seed, lambda _: rng.integers(90))) for seed in range(2000)]
    assert 0.1 < np.mean(scores) < 0.3


def test_no_fixed_sequence_of_angles_scores_a_half():
    # An upper bound on every sequence: credit a shot with any target that it could reach if the
    # others were gone. A target is then lost only if every shot of its level misses it.
    sample = [levels.generate_level(seed) for seed in range(1500)]
    reaches, worth, shots = [], [], []
    for level in sample:
        for target in level.targets:
            alone = level._replace(targets=(target,))
            reaches.append([levels.shoot(alone, angle).hit is not None for angle in range(90)])
            worth.append(1 / len(level.targets) / len(sample))
            shots.append(len(level.targets))
    misses, worth, shots = 1.0 - np.array(reaches), np.array(worth), np.array(shots)[:, None]
    second, third = np.where(shots >= 2, misses, 1), np.where(shots >= 3, misses, 1)
    bounds = np.array([1 - (second.T * worth * first) @ third for first in misses.T])
    best = np.unravel_index(bounds.argmax(), bounds.shape)
    assert 0.3 < fixed_sequence_score(sample, best) <= bounds.max() < 0.45


@pytest.mark.parametrize("angle", [30, 60, 80])
def test_a_flight_peaks_at_the_height_that_its_energy_allows(angle):
    rise = levels.shoot(OPEN_FIELD, angle).path[:, 1].max() - levels.SLING[1]
    upward_speed = levels.SPEED * np.sin(np.radians(angle))
    assert levels.GRAVITY * rise == pytest.approx(upward_speed**2 / 2, rel=1e-3)


@pytest.mark.parametrize("angle", [15, 25, 35])
def test_complementary_angles_share_the_textbook_range(angle):
    expected = levels.SPEED**2 * np.sin(np.radians(2 * angle)) / levels.GRAVITY
    for launch in (angle, 90 - angle):
        x, y = (levels.shoot(OPEN_FIELD, launch).path - levels.SLING).T
        assert x[y >= 0].max() == pytest.approx(expected, abs=1.2)


def test_a_wall_stops_a_low_shot_but_not_a_lob():
    target, wall = Target(120, 20), Wall(left=70, top=40)
    assert levels.shoot(Level((), (target,)), 28).hit == target
    walled = Level((wall,), (target,))
    blocked = levels.shoot(walled, 28)
    assert blocked.hit is None
    assert blocked.path[-1, 0] == pytest.approx(wall.left, abs=levels.STONE_RADIUS)
    assert levels.shoot(walled, 61).hit == target


def test_a_shot_takes_only_the_first_target_in_its_way():
    near, far = Target(35, 18), Target(50, 15)
    level = Level((), (far, near))
    first = levels.shoot(level, 5)
    assert first.hit == near
    assert levels.shoot(levels.after(level, first), 5).hit == far


def test_a_seed_fixes_the_levels_and_levels_do_not_repeat():
    def pictures(seed):
        env = SlingshotEnv()
        return [env.reset(seed=None if i else seed)[0].tobytes() for i in range(300)]

    assert pictures(1) == pictures(1)
    assert len(set(pictures(1) + pictures(2))) == 600


def test_the_observation_shows_targets_where_they_are_and_the_shots_left():
    picture = observation.observe(Level((Wall(100, 40),), (Target(70, 60),)), shots_left=3)
    target = np.argwhere(pixels_of(picture, observation.TARGET))
    assert len(target) > 40
    assert target.mean(axis=0) == pytest.approx((20.5, 41.5), abs=0.6)
    assert tuple(np.argwhere(pixels_of(picture, observation.WALL))[0]) == (42, 60)
    later = observation.observe(OPEN_FIELD, shots_left=1)
    assert not pixels_of(later, observation.TARGET).any()
    assert pixels_of(picture, observation.PIP).sum() == 3 * pixels_of(later, observation.PIP).sum()


@pytest.mark.parametrize("action", [-1, 90, 12.5, "45", None, [3, 4]])
def test_an_invalid_action_is_refused(action):
    env = SlingshotEnv()
    env.reset(seed=0)
    with pytest.raises(ValueError, match="from 0 to 89"):
        env.step(action)


def test_a_finished_level_needs_a_reset():
    env = SlingshotEnv()
    play(env, 0, best_angle)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(45)


def test_an_unknown_render_mode_is_refused():
    with pytest.raises(ValueError, match="rgb_array_list"):
        SlingshotEnv(render_mode="human")


def test_a_screenshot_loses_the_target_that_was_hit():
    env = SlingshotEnv(render_mode="rgb_array")
    env.reset(seed=0)
    before, angle = env.render(), best_angle(env.level)
    column, row = art.to_pixels(*levels.shoot(env.level, angle).hit)
    env.step(angle)
    assert before.shape == (480, 840, 3)
    assert (env.render()[row, column] != before[row, column]).any()


def test_the_frame_list_animates_each_shot_once():
    env = SlingshotEnv(render_mode="rgb_array_list")
    env.reset(seed=0)
    opening = env.render()
    assert opening
    assert env.render() == []
    env.step(best_angle(env.level))
    frames = env.render()
    assert {(frame.shape, frame.dtype.name) for frame in frames} == {((480, 840, 3), "uint8")}
    assert sum(not np.array_equal(*pair) for pair in pairwise(frames)) > 25
    assert env.render() == []
