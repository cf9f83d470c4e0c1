"""Every setting, with its type, range, base default and a line of help."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, model_validator

from pixelpg.backend.guard import EnvGuard
from pixelpg.config.code_refs import CodeRef, shareable
from pixelpg.config.setting_types import (
    AlgoRef,
    AnyCase,
    Count,
    Crop,
    EncoderRef,
    EnvRef,
    Fixed,
    Fraction,
    Names,
    Range,
    Real,
    Schedule,
    Weight,
    Whole,
    Widths,
    Words,
    Wrappers,
)

CONFIG_VERSION = 3
SLINGSHOT = "pixelpg/Slingshot-v0"


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class GameSettings(Section):
    keys: Annotated[Words, Fixed.BY_CHECKPOINT] = ()
    """The actions of a script or a page, as keys that are held down. Action 0 is no key."""
    score: str = ""
    """An expression over the game's variables, in its own language. The reward is its change."""
    over: str = ""
    """An expression that ends the episode. It also ends when the game exits or starts over."""
    start: Words = ()
    """Keys, `click`, `click@XxY` or `wait`, that lead through its menus. None: they are found."""


class EnvSettings(Section):
    id: EnvRef = CodeRef(SLINGSHOT)
    """A Gymnasium or PettingZoo id, `package.module:name`, `file.py:name`, a script or a page."""
    kwargs: dict[str, Any] = {}
    """Arguments for the environment."""
    wrappers: Wrappers = ()
    """Import paths of wrappers, innermost first, or tables with an `id` and its arguments."""
    info: Names = ()
    """Numbers in an episode's last `info` whose means are logged. `is_success` always is."""
    count: Annotated[Count, Field(le=16_384)] = 16
    """Environments that each worker steps side by side."""
    backend: Annotated[Literal["auto", "serial", "process", "ale"], AnyCase] = "auto"
    """Where they run: in this process, a process each, or ale-py's threads."""
    frame_skip: Annotated[Count, Field(le=1000)] = 1
    """Frames for which an action repeats. On Atari the last two screens are max-pooled."""
    max_steps: Whole = 0
    """Cut an episode after this many steps, in training and in evaluation; 0 never cuts."""
    from_pixels: bool = False
    """Observe the environment's rendering in place of its observation."""
    timeout: Annotated[Real, Field(gt=0, le=100_000)] = 120.0
    """Seconds for which an environment or a worker may stay silent."""
    # A copy of `Config.game`, since these settings alone reach `make_env` and go with a policy.
    game: GameSettings = Field(default=GameSettings(), exclude=True)

    @property
    def guard(self) -> EnvGuard:
        return EnvGuard(self.id.location or str(self.id), self.timeout)

    def for_sharing(self) -> "EnvSettings":
        """Without secrets, and without the folders of this machine."""
        wrappers = [shareable(w) if isinstance(w, dict) else w.for_sharing() for w in self.wrappers]
        safe = {"id": self.id.for_sharing(), "kwargs": shareable(self.kwargs)}
        return self.model_copy(update=safe | {"wrappers": tuple(wrappers)})

    @property
    def wrapper_refs(self) -> list[CodeRef]:
        names = (each.get("id", "") if isinstance(each, dict) else each for each in self.wrappers)
        return list(map(CodeRef.of, names))


class FrameSettings(Section):
    size: Annotated[Whole, Field(le=1024)] = 84
    """Side of the square to which pictures are resized; 0 keeps their own shape."""
    crop: Crop = ()
    """`[top, bottom, left, right]`: the pixel rows and columns kept before the resize."""
    grey: bool = False
    """Turn colour into grey."""
    stack: Annotated[Count, Field(le=64)] = 1
    """How many of the latest pictures the network sees."""
    layout: Annotated[str, AnyCase, Field(pattern="^(auto|flat|[cs]*hw[cs]*)$")] = "auto"
    """Axes of a picture, such as `hwc`, `chw` or `shwc`; `flat` reads it as a vector."""
    range: Range = ()
    """`[low, high]`: the values of black and white, if the space doesn't say."""


class ModelSettings(Section):
    encoder: Annotated[EncoderRef, Fixed.BY_POLICY] = CodeRef("fast")
    """`fast`, `nature`, `classic`, `impala`, `resnet18`, or the import path of your own."""
    width: Annotated[Whole, Field(le=16_384), Fixed.BY_POLICY] = 0
    """Features that a picture encoder gives; 0 is the encoder's own number."""
    weights: Annotated[str, Fixed.BY_CHECKPOINT] = ""
    """Pretrained weights for `resnet18`: a Hugging Face model name or a safetensors file."""
    freeze_encoder: Annotated[bool, Fixed.BY_CHECKPOINT] = False
    """Keep the weights of `resnet18` or of your own encoder fixed."""
    branches: Annotated[Widths, Fixed.BY_POLICY] = (64,)
    """Dense width for each vector input in turn; the last repeats, and none passes them as is."""
    hidden: Annotated[Widths, Fixed.BY_POLICY] = ()
    """Dense layers after the branches are joined."""
    activation: Annotated[Literal["relu", "tanh"], AnyCase, Fixed.BY_POLICY] = "relu"
    """Activation of the dense layers."""
    core: Annotated[Literal["dense", "lstm"], AnyCase, Fixed.BY_POLICY] = "dense"
    """`lstm` adds memory after the dense layers."""
    core_width: Annotated[Whole, Field(le=16_384), Fixed.BY_POLICY] = 0
    """Width of the core; 0 means 128 for the LSTM, and no further layer for `dense`."""
    separate_critic: Annotated[bool, Fixed.BY_POLICY] = False
    """Give the critic a network of its own."""
    start_at_zero: Annotated[bool, Fixed.BY_POLICY] = False
    """Continuous actions start out around zero, and not around the middle of their bounds."""
    normalize_inputs: Annotated[bool, Fixed.BY_POLICY] = True
    """Standardise each pixel and vector entry by running statistics."""
    differences: Annotated[bool, Fixed.BY_POLICY] = False
    """In a stack, show each older frame as its difference from the next, so motion stands out."""
    steady: Annotated[bool, Fixed.BY_POLICY] = False
    """Undo small changes of the whole picture's brightness, contrast and position."""
    centre: Annotated[bool, Fixed.BY_POLICY] = False
    """Look for the player before training, and keep it in the middle of the picture."""
    jitter: Annotated[Weight, Field(le=0.75)] = 0.0
    """Change the contrast, brightness and colours of training pictures by about this share."""
    shift: Annotated[Whole, Field(le=32)] = 0
    """Shift training pictures at random by up to this many pixels."""


class LearnSettings(Section):
    gamma: Fraction = 0.99
    """Discount."""
    rollout_steps: Count = 64
    """Steps of each environment between updates, unless the learner plays whole episodes."""
    entropy: Schedule = 0.01
    """Weight of the entropy bonus."""
    policy_weight: Weight = 1.0
    """Weight of the policy loss."""
    value_weight: Weight = 1.0
    """Weight of the value loss, which is half the squared error."""
    normalize_values: Annotated[bool, Fixed.BY_POLICY] = True
    """Learn values in units of the returns' own scale, so that any reward scale works."""
    clip_rewards: bool = False
    """Learn from the sign of each reward. Scores stay raw."""
    life_loss: bool = False
    """End the return when `info["lives"]` falls. Scores stay whole."""
    anneal: Schedule = 1.0
    """Multiplies both the learning rate and any clip range."""
    average: Whole = 0
    """Steps over which the saved policy averages the learner's weights; 0 saves the latest."""
    curiosity: Schedule = 0.0
    """Explore until rewards come, with this mean bonus a step, in units of the largest reward."""
    sharpen: Annotated[Real, Field(ge=1, le=100)] = 1.0
    """The averaged policy multiplies its logits by this, and so plays closer to greedy."""
    central_critic: Annotated[bool, Fixed.BY_CHECKPOINT] = False
    """A separate critic also sees the other agents' vector observations. The actor doesn't."""


class OptimSettings(Section):
    name: Annotated[Literal["muon", "adam", "rmsprop"], AnyCase] = "adam"
    """`muon` steps the hidden weight matrices with Muon and the rest with Adam."""
    lr: Schedule = 3e-4
    """Learning rate."""
    muon_scale: Weight = 15.0
    """Muon's learning rate as a multiple of `lr`."""
    max_grad_norm: Weight = 0.5
    """Limit on the global norm of the gradient; 0 turns it off."""
    chunk: Count = 256
    """Rows in one forward pass. Larger batches accumulate their gradient."""


class LearnerSettings(Section):
    """The tables that a team may override. Each learner adds those that its `sections` declare."""

    model_config = ConfigDict(extra="allow")

    model: ModelSettings = ModelSettings()
    learn: LearnSettings = LearnSettings()
    optim: OptimSettings = OptimSettings()
    learner: dict[str, Any] = {}
    """The settings that a learner of your own declares."""

    if TYPE_CHECKING:

        def __getattr__(self, table: str) -> Any: ...


class TeamSettings(Section):
    """Any other key is one of the tables of `LearnerSettings`, with the team's own values."""

    model_config = ConfigDict(extra="allow")

    agents: Annotated[Names, Fixed.BY_CHECKPOINT] = ()
    """The agents that share this team's weights, if not those that `sharing` gives it."""
    frozen: bool = False
    """The team plays and doesn't learn."""
    load: Annotated[str, Fixed.BY_CHECKPOINT] = ""
    """A run or policy file from which the team takes its network and starting weights."""

    @model_validator(mode="after")
    def _name_encoder(self) -> "TeamSettings":
        if isinstance(model := self.tables.get("model"), dict) and callable(model.get("encoder")):
            self.tables["model"] = model | {"encoder": CodeRef.of(model["encoder"])}
        return self

    @property
    def tables(self) -> dict[str, Any]:
        return self.model_extra or {}


class NeighbourSettings(Section):
    graph: dict[str, Names] = {}
    """Each agent's neighbours, if the environment has no `neighbours` attribute."""
    observations: bool = False
    """Agents also see their neighbours' vector observations, times `discount`."""
    fingerprints: bool = False
    """Agents also see their neighbours' previous action probabilities."""
    rewards: bool = False
    """Agents also learn from others' rewards, times `discount` for each hop between them."""
    discount: Fraction = 1.0
    """The spatial discount."""


class GpuSettings(Section):
    graphs: bool = True
    """Capture acting and the gradient step as CUDA graphs."""
    precision: Annotated[Literal["float32", "tf32", "bf16"], AnyCase] = "tf32"
    """Arithmetic of the encoders on a CUDA device."""


class EvalSettings(Section):
    every: Whole = 0
    """Steps between evaluations that keep `best.safetensors`; 0 turns them off."""
    episodes: Count = 10
    """Episodes in each of them."""
    uncut: bool = False
    """Evaluations ignore `env.max_steps`. They do so by default if the cap is the learner's."""


class DemoSettings(Section):
    path: str = ""
    """A dataset to imitate before play, as `--demos` gives it."""
    weight: Schedule = (0.5, 0.0, 0.5)
    """Weight of the imitation term while the policy learns from play."""
    lr: Weight = 1e-3
    """Learning rate of the imitation that comes before play. If you set `optim.lr`, it is that."""
    displace: bool = True
    """Also show the logged player in other places, unless the clone then plays worse."""


class Config(LearnerSettings):
    version: Annotated[int, Field(ge=1, le=CONFIG_VERSION)] = CONFIG_VERSION
    """Version of the file's format."""
    algo: AlgoRef = CodeRef("")
    """The name of a built-in learner, or the import path of your own."""
    recipe: Annotated[Literal["auto", "pixels", "motion", "atari", "vector"], AnyCase] = "auto"
    """The defaults under the other settings. `auto` chooses from a trial of random play."""
    steps: Whole = 100_000
    """Steps to train for, summed over workers. With demonstrations, 0 only imitates."""
    stop_at: Real | None = None
    """Stop once the mean of the last 20 episodes, or the share that rivals win, reaches this."""
    seed: Whole = 0
    """Seed of every random stream."""
    device: Annotated[str, AnyCase] = "auto"
    """`auto`, `cpu`, `cuda`, `cuda:N` or `mps`."""
    workers: Annotated[Count, Field(le=4096)] = 1
    """Synchronous worker processes."""
    threads: Annotated[Whole, Field(le=1024)] = 0
    """CPU threads for each worker; 0 shares out the cores."""
    checkpoint_every: Count = 50_000
    """Steps between checkpoints."""
    keep_checkpoints: Annotated[Count, Field(ge=2)] = 3
    """How many checkpoints are kept."""
    sharing: Annotated[Literal["name", "none"], AnyCase, Fixed.BY_CHECKPOINT] = "name"
    """`name`: agents such as `red_0` and `red_1` share weights. `none`: each learns apart."""
    rivals: Annotated[bool | None, Fixed.BY_CHECKPOINT] = None
    """Whether the agents play against each other. If it isn't set, random play decides."""
    env: EnvSettings = EnvSettings()
    game: GameSettings = GameSettings()
    frames: Annotated[FrameSettings, Fixed.BY_CHECKPOINT] = FrameSettings()
    teams: dict[str, TeamSettings] = {}
    neighbours: Annotated[NeighbourSettings, Fixed.BY_CHECKPOINT] = NeighbourSettings()
    gpu: GpuSettings = GpuSettings()
    eval: EvalSettings = EvalSettings()
    demos: DemoSettings = DemoSettings()

    @model_validator(mode="after")
    def _give_env_its_game(self) -> "Config":
        if self.env.game not in (self.game, GameSettings()):
            raise ValueError("env.game is no setting: write game.keys, game.score and game.over")
        vars(self)["env"] = self.env.model_copy(update={"game": self.game})
        return self

    def team(self, name: str) -> TeamSettings:
        return self.teams.get(name, TeamSettings())

    def for_team(self, name: str) -> LearnerSettings:
        """The run's learner settings with the team's own laid over them."""
        tables = {key: getattr(self, key) for key in self.team_tables}
        for key, own in self.team(name).tables.items():
            if isinstance(shared := tables.get(key), Section):
                tables[key] = shared.model_validate(dict(shared) | own)
            else:
                tables[key] = (shared or {}) | own
        return LearnerSettings.model_construct(**tables)

    @property
    def team_tables(self) -> list[str]:
        return [*LearnerSettings.model_fields, *(self.model_extra or {})]

    @property
    def encoders(self) -> dict[str, CodeRef]:
        """By team, and the run's own under no name."""
        return {name: self.for_team(name).model.encoder for name in ("", *self.teams)}

    def given(self) -> dict[str, Any]:
        """The layer that this was made from, without the defaults."""
        return self.model_dump(exclude_unset=True)


class Entry(NamedTuple):
    """One setting of a `Section`."""

    path: tuple[str, ...]
    value: Any
    tags: list[Any]  # its own, and those of the tables above it
    given: bool

    @property
    def key(self) -> str:
        return ".".join(self.path)


def entries(section: Section, above: Entry | None = None) -> Iterator[Entry]:
    above = above or Entry((), section, [], True)
    for name, value in section:
        declared = type(section).model_fields.get(name)
        if declared and declared.exclude:
            continue
        tags = above.tags + (declared.metadata if declared else [])
        entry = Entry((*above.path, name), value, tags, name in section.model_fields_set)
        yield from entries(value, entry) if isinstance(value, Section) else [entry]
