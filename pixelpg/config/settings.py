"""Every setting, with its type, range, base default and a line of help."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from pixelpg.config.setting_types import (
    AnyCase,
    Count,
    Crop,
    Fraction,
    NameOrPath,
    Names,
    Range,
    Real,
    Schedule,
    Weight,
    Whole,
    Widths,
    Wrappers,
)

CONFIG_VERSION = 2
SLINGSHOT = "pixelpg/Slingshot-v0"


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class EnvSettings(Section):
    id: str = SLINGSHOT
    """A Gymnasium or PettingZoo id, `package.module:name` or `path/file.py:name`."""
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
    """Cut a training episode after this many steps; 0 never cuts."""
    from_pixels: bool = False
    """Observe the environment's rendering in place of its observation."""
    timeout: Annotated[Real, Field(gt=0, le=100_000)] = 120.0
    """Seconds for which an environment or a worker may stay silent."""


class FrameSettings(Section):
    size: Annotated[Count, Field(le=1024)] = 84
    """Side of the square to which pictures are resized."""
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
    encoder: str = "fast"
    """`fast`, `nature`, `classic`, `impala`, `resnet18`, or the import path of your own."""
    width: Annotated[Whole, Field(le=16_384)] = 0
    """Features that a picture encoder gives; 0 is the encoder's own number."""
    weights: str = ""
    """Pretrained weights for `resnet18`: a Hugging Face model name or a safetensors file."""
    freeze_encoder: bool = False
    """Keep the weights of `resnet18` or of your own encoder fixed."""
    branches: Widths = (64,)
    """Dense width for each vector input in turn; the last repeats, and none passes them as is."""
    hidden: Widths = ()
    """Dense layers after the branches are joined."""
    activation: Annotated[Literal["relu", "tanh"], AnyCase] = "relu"
    """Activation of the dense layers."""
    core: Annotated[Literal["dense", "lstm"], AnyCase] = "dense"
    """`lstm` adds memory after the dense layers."""
    core_width: Annotated[Whole, Field(le=16_384)] = 0
    """Width of the core; 0 means 128 for the LSTM, and no further layer for `dense`."""
    separate_critic: bool = False
    """Give the critic a network of its own."""
    start_at_zero: bool = False
    """Continuous actions start out around zero, and not around the middle of their bounds."""
    normalize_inputs: bool = True
    """Standardise each pixel and vector entry by running statistics."""
    differences: bool = False
    """In a stack, show each older frame as its difference from the next, so motion stands out."""
    shift: Annotated[Whole, Field(le=32)] = 0
    """Shift training pictures at random by up to this many pixels."""


class LearnSettings(Section):
    gamma: Fraction = 0.99
    """Discount."""
    rollout_steps: Count = 64
    """Steps of each environment between updates. REINFORCE plays whole episodes."""
    entropy: Schedule = 0.01
    """Weight of the entropy bonus."""
    policy_weight: Weight = 1.0
    """Weight of the policy loss."""
    value_weight: Weight = 1.0
    """Weight of the value loss, which is half the squared error."""
    normalize_values: bool = True
    """Learn values in units of the returns' own scale, so that any reward scale works."""
    clip_rewards: bool = False
    """Learn from the sign of each reward. Scores stay raw."""
    life_loss: bool = False
    """End the return when `info["lives"]` falls. Scores stay whole."""
    anneal: Schedule = 1.0
    """Multiplies both the learning rate and PPO's clip range."""
    average: Whole = 0
    """Steps over which the saved policy averages the learner's weights; 0 saves the latest."""
    curiosity: Schedule = 0.0
    """Reward for a picture unlike the episode's earlier ones. Scores don't include it."""
    central_critic: bool = False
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


class PpoSettings(Section):
    epochs: Count = 2
    """Passes over each rollout."""
    minibatch: Count = 128
    """Rows in each gradient step, per worker."""
    gae_lambda: Fraction = 0.95
    """Lambda of the advantages and returns."""
    clip: Schedule = 0.2
    """Clip range of the probability ratio."""
    value_clip: Weight = 0.0
    """Clip range of the value loss; 0 turns it off."""
    target_kl: Weight = 0.0
    """Skip the remaining epochs once the approximate KL passes this; 0 turns it off."""
    critic_target: Annotated[Literal["lambda", "td"], AnyCase] = "lambda"
    """What the critic learns: the lambda return or the one-step target."""
    normalize_advantages: bool = True
    """Standardise the advantages over each rollout."""


class ReinforceSettings(Section):
    normalize: Annotated[Literal["batch", "episode", "none"], AnyCase] = "batch"
    """Over what the returns are standardised."""
    baseline: bool = False
    """Subtract a learned value from the returns."""
    max_kl: Weight = 0.05
    """Halve a step whose KL from the old policy passes this; 0 turns the guard off."""
    max_halvings: Whole = 4
    """Halvings after which the step is undone."""


class A2cSettings(Section):
    normalize_advantages: bool = False
    """Standardise the advantages over each rollout."""


class DqnSettings(Section):
    replay: Count = 100_000
    """Rows that each worker's replay holds."""
    batch: Count = 128
    """Rows in each gradient step, per worker."""
    replay_ratio: Annotated[Real, Field(gt=0, le=10_000)] = 4.0
    """Rows learned from for each row collected."""
    warmup: Whole = 1000
    """Rows that each worker collects before it learns."""
    epsilon: Schedule = (1.0, 0.01, 0.2)
    """Chance of a random legal action."""
    target_every: Whole = 100
    """Gradient steps between copies to the target network; 0 uses none."""
    double: bool = True
    """Choose the next action with the online network."""
    dueling: bool = True
    """Split Q into a value and advantages."""
    n_step: Annotated[Count, Field(le=100)] = 3
    """Rewards in each target."""
    loss: Annotated[Literal["huber", "mse"], AnyCase] = "huber"
    """Loss on the error of Q."""


class LearnerSettings(Section):
    """The sections that a team may override."""

    model: ModelSettings = ModelSettings()
    learn: LearnSettings = LearnSettings()
    optim: OptimSettings = OptimSettings()
    ppo: PpoSettings = PpoSettings()
    reinforce: ReinforceSettings = ReinforceSettings()
    a2c: A2cSettings = A2cSettings()
    dqn: DqnSettings = DqnSettings()
    learner: dict[str, Any] = {}
    """The settings that a learner of your own declares."""


class TeamSettings(Section):
    agents: Names = ()
    """The agents that share this team's weights, if not those that `sharing` gives it."""
    frozen: bool = False
    """The team plays and doesn't learn."""
    load: str = ""
    """A run or policy file from which the team takes its network and starting weights."""
    model: dict[str, Any] = {}
    learn: dict[str, Any] = {}
    optim: dict[str, Any] = {}
    ppo: dict[str, Any] = {}
    reinforce: dict[str, Any] = {}
    a2c: dict[str, Any] = {}
    dqn: dict[str, Any] = {}
    learner: dict[str, Any] = {}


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


class DemoSettings(Section):
    path: str = ""
    """A dataset to imitate before play, as `--demos` gives it."""
    weight: Schedule = (0.5, 0.0, 0.5)
    """Weight of the imitation term while the policy learns from play."""


class Config(LearnerSettings):
    version: Annotated[int, Field(ge=1, le=CONFIG_VERSION)] = CONFIG_VERSION
    """Version of the file's format."""
    algo: Annotated[str, NameOrPath] = "ppo"
    """`ppo`, `reinforce`, `a2c`, `dqn`, or the import path of your own learner."""
    recipe: Annotated[Literal["auto", "pixels", "motion", "atari", "vector"], AnyCase] = "auto"
    """The defaults under the other settings. `auto` chooses from a moment of random play."""
    steps: Whole = 100_000
    """Steps to train for, summed over workers. With demonstrations, 0 only imitates."""
    stop_at: Real | None = None
    """Stop once the mean of the last 20 episodes reaches this."""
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
    sharing: Annotated[Literal["name", "none"], AnyCase] = "name"
    """`name`: agents such as `red_0` and `red_1` share weights. `none`: each learns apart."""
    env: EnvSettings = EnvSettings()
    frames: FrameSettings = FrameSettings()
    teams: dict[str, TeamSettings] = {}
    neighbours: NeighbourSettings = NeighbourSettings()
    gpu: GpuSettings = GpuSettings()
    eval: EvalSettings = EvalSettings()
    demos: DemoSettings = DemoSettings()

    def for_team(self, name: str) -> LearnerSettings:
        """The run's learner settings with the team's own laid over them."""
        team = self.teams.get(name, TeamSettings())
        return LearnerSettings.model_validate(
            {
                section: dict(getattr(self, section)) | getattr(team, section)
                for section in LearnerSettings.model_fields
            }
        )

    @model_validator(mode="after")
    def _check_steps(self) -> Self:
        if not (self.steps or self.demos.path):
            raise ValueError("steps should be 1 or more. With --demos, 0 only imitates")
        return self

    @model_validator(mode="after")
    def _check_teams(self) -> Self:
        for name, team in self.teams.items():
            for key in ("rollout_steps", "life_loss"):
                if key in team.learn:
                    raise ValueError(f"all teams share learn.{key}; set it outside teams.{name}")
        return self
