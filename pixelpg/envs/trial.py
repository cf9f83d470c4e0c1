"""The one trial of a game: what it declares, what its first steps show, and how random play goes.

It counts steps and never seconds, so that it finds the same on every machine.
"""

import contextlib
import copy
import dataclasses
import itertools
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv

from pixelpg.config.settings import Config, EnvSettings
from pixelpg.envs.backends.process import ProcessBackend
from pixelpg.envs.backends.serial import LIVES_KEY, Backend, SerialBackend
from pixelpg.envs.backends.vector import VectorBackend
from pixelpg.envs.batch import SEED_HALF, EnvBatch, Episode, Rows, TimeStep, play_at_random
from pixelpg.envs.emulator import ATARI_FRAME_SKIP, Emulator, find_emulator
from pixelpg.envs.make import make_env, may_be_blind
from pixelpg.envs.wrappers import takes_turns, time_limit, unsaved_statistics
from pixelpg.errors import InputError
from pixelpg.maths.rewards import informative_rewards
from pixelpg.preprocessing.actions import describe_actions
from pixelpg.preprocessing.frames import ScaleCheck, prepare
from pixelpg.preprocessing.observations import check_ranges, label, offers_inputs
from pixelpg.preprocessing.preprocessor import RawStep
from pixelpg.preprocessing.teams import Agents, make_specs
from pixelpg.progress import progress
from pixelpg.specs import SOLO, AgentSpecs, Input

FIRST_STEPS = 5
MOST_STEPS, MOST_EPISODES = 1000, 100
PATIENT_STEPS = 2000  # of an episode that is under way when there has been enough play
SEVERAL = 4  # episodes, from which their scores show how the agents stand to each other
OPPOSED = 0.15  # the variance of rivals' total score, at most, as a share of that of their own
SHARED_WINS = 8  # that chance would give agents who ignore each other, before their lack is proof
LONGER_IN_DOUBT = 20  # times as much play, until some games have shown who gains and who loses
RARE = 500  # steps of random play for each one that tells good from bad
IDLE_TRIES, IDLE_PENALTIES = (
    6,
    12,
)  # actions to hold; for as long as random play takes to get so many
AT_LIMIT = 1 / 8  # of the episodes. Where quick deaths end them, the longest are rare.


@dataclass
class RandomPlay:
    steps: int = 0
    seconds: float = 0.0
    episodes: list[Episode] = field(default_factory=list)
    unfinished: bool = False  # an episode was given up, so those that ended are the short ones
    rewards: Counter[float] = field(default_factory=Counter)
    by_wins: bool = False  # a score is the share of the seats that won
    informative: int = 0  # steps that tell good play from bad
    changed: dict[str, bool] = field(default_factory=dict)  # whether each input ever did, by name
    moved: bool = False  # a picture changed within an episode
    lags: set[int] | None = (
        None  # shifts along the channels that explain each change, as in a stack
    )

    @property
    def scores(self) -> list[float]:
        """None, rather than a sample that leaves the long episodes out."""
        episodes = [] if self.unfinished else self.episodes
        if self.by_wins:
            return [fmean(x.result(i) > 0 for i in range(len(x.seat_scores))) for x in episodes]
        return [episode.score for episode in episodes]

    def shows_rivals(self, turns: bool) -> bool:
        """Whether, in the episodes that have a winner, one's gain is the others' loss."""
        decided = [x.seat_scores for x in self.episodes if len(set(x.seat_scores)) > 1]
        if not decided or not (turns or len(decided[0]) == 2):
            return False
        scores = np.array(decided)
        totals, varied = scores.sum(1), scores.var(0).sum()
        opposed = len(scores) >= SEVERAL and totals.var() < OPPOSED * varied
        shared, by_chance = self.shared_wins()
        zero_sum = abs(totals).max() < 1e-6 * abs(scores).max()
        return bool((opposed or zero_sum) and shared <= by_chance / 4)

    def shared_wins(self) -> tuple[int, float]:
        """The episodes in which every seat did as well as a winner, and how many chance would give.
        Agents that each pass or fail alone look like rivals in all the other episodes."""
        scores = np.array([episode.seat_scores for episode in self.episodes])
        won = scores >= np.median(scores[np.ptp(scores, 1) > 0].max(1))
        return int(won.all(1).sum()), float(len(won) * won.mean(0).prod())

    def leaves_doubt(self, turns: bool) -> bool:
        """Whether more play is needed to tell rivals from others."""
        scores = [episode.seat_scores for episode in self.episodes]
        if turns and sum(map(any, scores)) < 2 * SEVERAL:
            return True
        ties = any(len(set(each)) == 1 for each in scores)
        return ties and self.shows_rivals(turns) and self.shared_wins()[1] < SHARED_WINS

    @property
    def seldom_informed(self) -> bool:
        return self.informative < self.steps / RARE

    @property
    def score(self) -> float | None:
        return fmean(self.scores) if self.scores else None

    @property
    def length_limit(self) -> int | None:
        """The longest episode's length, if so many end there that the game seems to stop them."""
        lengths = [episode.length for episode in self.episodes if not self.unfinished]
        limited = lengths and lengths.count(max(lengths)) > AT_LIMIT * len(lengths)
        return max(lengths) if limited else None

    @property
    def stacked(self) -> bool:
        """Whether the environment's pictures hold several frames already."""
        return bool(self.lags)

    def doubts(self) -> list[str]:
        """What is allowed, but is often a mistake."""
        found = [f"{name} never changed." for name, did in self.changed.items() if not did]
        if len(self.rewards) == 1 and len({episode.length for episode in self.episodes}) < 2:
            found.append("every step paid the same, so random play gave nothing to learn from.")
        if not self.episodes:
            found.append("no episode ended. If none ever does, set env.max_steps to get a score.")
        return found

    def watch(self, before: Rows, after: Rows) -> None:
        """Take note of one team's step."""
        self.rewards.update(after.reward[before.live | (after.reward != 0)].tolist())
        if after.first[0] or after.terminated[0] or not before.live[0]:
            return
        for old, new in zip(before.obs, after.obs, strict=True):
            if new.ndim == 4 and not np.array_equal(old[0], new[0]):
                self.moved, channels = True, new.shape[-1]
                if self.lags is None:
                    frames = [lag for lag in range(1, channels) if channels % lag == 0]
                    self.lags = {*frames, *(-lag for lag in frames)}
                self.lags = {lag for lag in self.lags if _slid(old[0], new[0], lag)}


@dataclass(frozen=True)
class Trial:
    """What is known of a game before a policy plays it. `OnlineAgent` knows its spaces alone."""

    agents: Agents
    specs: AgentSpecs  # by which it was played
    tried: bool = False
    vector_count: int = 0  # the size of a ready-made vector environment
    one_per_process: bool = False
    time_limit: int | None = None
    emulator: Emulator | None = None  # if it is an Atari game, under any wrappers
    frame_skip: int = 1  # that suits it, unless the user has set one
    has_lives: bool = False
    # These choose where the environments run, which changes no result.
    step_seconds: float = 0.0
    step_cpu_seconds: float = 0.0
    notes: tuple[str, ...] = ()
    played: RandomPlay | None = None


def try_game(asked: Config) -> Trial:
    """For a new run. Random play sees single frames, in which a stack of the game's own shows."""
    settings = asked.env
    single = asked.model_copy(update={"frames": asked.frames.model_copy(update={"stack": 1})})
    with contextlib.ExitStack() as stack:
        env = _opened(settings, stack)
        for harm in unsaved_statistics(env)[0]:
            raise InputError(harm)
        agents, blind = _agents_of(env, settings), may_be_blind(env)
        trial = _declared(env, settings, agents, make_specs(agents, single)[0])
        trial = dataclasses.replace(trial, frame_skip=_frame_skip(asked, trial))
        if "frame_skip" not in settings.model_fields_set and trial.frame_skip > 1:
            settings = settings.model_copy(update={"frame_skip": trial.frame_skip})
            stack.close()
            env = _opened(settings, stack)
        backend = _in_this_process(env, settings, trial.specs)
        trial = _first_steps(trial, backend)
        if settings.backend == "process" and not (trial.vector_count or settings.id.is_instance):
            stack.close()  # the user may have asked for a process because the game can crash one
            backend = ProcessBackend(settings, trial.specs, 1)
            stack.callback(backend.close)
        played = _random_play(EnvBatch(backend, True, settings.max_steps))
    if blind and trial.specs.pictures and not any(played.changed.values()):
        raise InputError(
            f"the pictures of {settings.id} never change, and it has no render mode. Let the "
            "function that makes it take render_mode, and pass that on."
        )
    rivals = played.shows_rivals(agents.turns) if asked.rivals is None else asked.rivals
    agents = dataclasses.replace(trial.agents, rivals=rivals and len(agents.spaces) > 1)
    played.by_wins = agents.play_each_other(asked)
    return dataclasses.replace(trial, agents=agents, played=played)


def try_game_for(specs: AgentSpecs, settings: EnvSettings, other_game: bool = False) -> Trial:
    """For a saved policy. It refuses a game that the policy can't play."""
    name, fix = settings.id, "Use the environment that the run was trained on."
    with contextlib.ExitStack() as stack:
        env = _opened(settings, stack)
        agents = _agents_of(env, settings)
        if agents.spaces.keys() != specs.agents.keys():
            raise InputError(
                f"{name} has agents {list(agents.spaces)}, the policy {list(specs.agents)}. {fix}"
            )
        for agent, team in specs.agents.items():
            observations, actions = agents.spaces[agent]
            if describe_actions(actions) != team.actions:
                raise InputError(f"the actions of {name}, {actions}, aren't the policy's. {fix}")
            if not offers_inputs(observations, team.own_inputs):
                raise InputError(
                    f"the observations of {name}, {observations}, aren't the policy's. {fix}"
                )
        # No input is prepared here, so that pictures on another scale get their own message.
        blind = {key: team.model_copy(update={"inputs": ()}) for key, team in specs.teams.items()}
        backend = _in_this_process(env, settings, AgentSpecs(teams=blind))
        trial = _first_steps(_declared(env, settings, agents, specs), backend)
    scales = ScaleCheck(specs)
    for observations_seen in trial.agents.samples if other_game else ():
        scales.see(observations_seen)
    for agent, team in specs.agents.items() if other_game else ():
        samples = [sample[agent] for sample in trial.agents.samples if agent in sample]
        check_ranges(agents.spaces[agent][0], team.own_inputs, samples)
    return trial


def named_inputs(
    timestep: TimeStep, specs: AgentSpecs, rows: int | slice = 0
) -> dict[str, np.ndarray]:
    """By default, the inputs of each team's first member."""
    return {
        input_name(specs, name, spec): values[rows]
        for name, team in specs.teams.items()
        for spec, values in zip(team.inputs, timestep.teams[name].obs, strict=True)
    }


def input_name(specs: AgentSpecs, team: str, spec: Input) -> str:
    name = label(spec.path) if spec.kind in ("picture", "vector") else spec.kind
    return f"{team}: {name}" if specs.multi_agent else name


def _opened(settings: EnvSettings, stack: contextlib.ExitStack) -> Any:
    env = make_env(settings)
    stack.callback(settings.guard.close, env)
    return env


def _in_this_process(env: Any, settings: EnvSettings, specs: AgentSpecs) -> Backend:
    if isinstance(env, VectorEnv):
        return VectorBackend(settings, specs, env)
    return SerialBackend(settings, specs, [env])


def _agents_of(env: Any, settings: EnvSettings) -> Agents:
    if isinstance(env, VectorEnv):
        return Agents({SOLO: (env.single_observation_space, env.single_action_space)})
    with settings.guard.stepping():
        if not hasattr(env, "possible_agents"):
            return Agents({SOLO: (env.observation_space, env.action_space)})
        spaces = {
            str(a): (env.observation_space(a), env.action_space(a)) for a in env.possible_agents
        }
    hidden = getattr(getattr(env, "unwrapped", None), "neighbours", None)
    neighbours = getattr(env, "neighbours", hidden)
    return Agents(spaces, multi_agent=True, neighbours=neighbours, turns=takes_turns(env))


def _declared(env: Any, settings: EnvSettings, agents: Agents, specs: AgentSpecs) -> Trial:
    with settings.guard.stepping():
        emulator = find_emulator(env, settings.frame_skip)
    return Trial(
        agents,
        specs,
        tried=True,
        vector_count=env.num_envs if isinstance(env, VectorEnv) else 0,
        one_per_process=bool(getattr(env, "metadata", {}).get("one_per_process")),
        time_limit=time_limit(env),
        emulator=emulator,
        frame_skip=env.unwrapped.frame_skip if settings.id.is_whole_game else 1,
        notes=tuple(itertools.chain(*unsaved_statistics(env))),
    )


def _frame_skip(asked: Config, trial: Trial) -> int:
    if trial.emulator is None:
        return ATARI_FRAME_SKIP if asked.recipe == "atari" else trial.frame_skip
    skips_already = trial.emulator.frames_per_step > 1 or "frameskip" in asked.env.kwargs
    return 1 if skips_already or trial.vector_count else ATARI_FRAME_SKIP


def _first_steps(trial: Trial, backend: Backend) -> Trial:
    """Keep a few observations as the game gave them, and time a step with its share of a reset."""
    samples, masked, lives, alike = [], set[str](), list[bool](), list[bool]()

    def watch(raw: RawStep) -> None:
        names = list(trial.specs.agents)
        masked.update(names[column] for (_, column), m in np.ndenumerate(raw.mask) if m is not None)
        lives.extend(LIVES_KEY in info for info in raw.info.flat if info)
        with contextlib.suppress(Exception):  # what can't be copied is no picture
            seen = backend.reader.observations(raw)
            samples.append(
                {a: copy.deepcopy(seen[a]) for a in itertools.compress(names, raw.present[0])}
            )
            if trial.agents.turns and isinstance(backend, SerialBackend):
                game = backend.games[0].env
                seen = {str(seat): game.observe(seat) for seat in game.agents}
            views = [[prepare(x, seen[a]) for x in trial.specs.agents[a].own_inputs] for a in seen]
            alike.append(all(data_equivalence(views[0], view, exact=True) for view in views))

    steps, clocks = play_at_random(EnvBatch(backend, True, watch=watch), SEED_HALF), []
    for _ in itertools.islice(steps, FIRST_STEPS + 1):
        clocks.append((time.perf_counter(), time.process_time()))
    seconds, cpu_seconds = np.median(np.diff(clocks, axis=0), axis=0).tolist()
    return dataclasses.replace(
        trial,
        agents=dataclasses.replace(
            trial.agents, samples=samples, masked=masked, one_view=all(alike)
        ),
        has_lives=any(lives),
        step_seconds=seconds,
        step_cpu_seconds=cpu_seconds,
    )


def _random_play(envs: EnvBatch) -> RandomPlay:
    """One environment gets further into its episodes than many would in as many steps."""
    played, start, taken = RandomPlay(), time.perf_counter(), dict[str, np.ndarray]()
    timesteps, outcomes = play_at_random(envs, SEED_HALF, taken=taken), defaultdict(list)
    before = next(timesteps)
    first = named_inputs(before, envs.specs, slice(None))
    played.changed = dict.fromkeys(first, False)
    counted, in_doubt = np.ones(envs.count, bool), envs.specs.turns
    with progress("Steps of random play", None) as advance:
        for step, timestep in enumerate(timesteps, 1):
            played.steps += timestep.steps
            played.episodes += [episode for episode in timestep.episodes if counted[episode.env]]
            for name, rows in timestep.teams.items():
                played.watch(before.teams[name], rows)
                outcome = (
                    rows.reward,
                    rows.terminated,
                    _still(before.teams[name], rows),
                    taken[name],
                )
                outcomes[name].append([x[before.teams[name].live] for x in outcome])
            if not all(played.changed.values()):
                for name, values in named_inputs(timestep, envs.specs, slice(None)).items():
                    played.changed[name] |= not np.array_equal(first[name], values)
            before = timestep
            advance()
            if timestep.episodes:
                in_doubt = played.leaves_doubt(envs.specs.turns)
            share = max(step / MOST_STEPS, len(played.episodes) / MOST_EPISODES)
            if share >= LONGER_IN_DOUBT or (share >= 1 and not in_doubt):
                counted &= envs.live.any(1) & (envs.lengths > 0)  # those under way are played out
                if not counted.any() or envs.lengths[counted].max() >= PATIENT_STEPS:
                    break
    played.unfinished = bool(counted.any())
    played.seconds = time.perf_counter() - start
    penalties: list[float] = []
    for name, steps in outcomes.items():
        reward, ended, still, action = map(np.concatenate, zip(*steps, strict=True))
        # Where episodes all end at one time, it is the game's own limit that ends them.
        ended &= len(played.episodes) < 2 or len({x.length for x in played.episodes}) > 1
        sizes = informative_rewards(reward, ended, still, action, envs.specs.teams[name].actions)
        played.informative += int((sizes > 0).sum())
        penalties += reward[sizes < 0].tolist()
    if penalties and not (
        played.seldom_informed and _idling_is_safe(envs, penalties, played.steps)
    ):
        played.informative += len(penalties)
    return played


def _idling_is_safe(envs: EnvBatch, penalties: list[float], steps: int) -> bool:
    """Whether one held action escapes them all. Then they teach only to keep still, as pits do."""
    length = min(PATIENT_STEPS, IDLE_PENALTIES * steps // len(penalties)) + 1
    for seed in range(IDLE_TRIES):
        held = itertools.islice(play_at_random(envs, SEED_HALF, 1.0, draw=seed), length)
        if all(rows.reward.min() > max(penalties) for x in held for rows in x.teams.values()):
            return True
    return False


def _still(before: Rows, after: Rows) -> np.ndarray:
    pairs = zip(before.obs, after.obs, strict=True)
    return np.all([(old == new).reshape(len(old), -1).all(1) for old, new in pairs], axis=0)


def _slid(old: np.ndarray, new: np.ndarray, lag: int) -> bool:
    old, new = (old, new) if lag > 0 else (new, old)
    return np.array_equal(old[..., abs(lag) :], new[..., : -abs(lag)])
