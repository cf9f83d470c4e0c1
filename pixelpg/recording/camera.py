"""Take pictures of an environment: its rendering, or failing that its observations."""

import inspect
import math
from typing import Any

import gymnasium as gym
import numpy as np

from pixelpg.backend.guard import EnvGuard
from pixelpg.envs.emulator import ale_of, describe_emulator
from pixelpg.envs.wrappers import FrameSkip, layers
from pixelpg.errors import EnvFault, log
from pixelpg.preprocessing import frames
from pixelpg.preprocessing.preprocessor import ABSENT, RawStep
from pixelpg.recording import drawing
from pixelpg.specs import AgentSpecs, Picture

ATARI_FPS, DEFAULT_FPS = 60, 10
MIN_SIDE = 400  # of a picture's longer side; smaller ones are enlarged by a whole factor
BLANK_FRAMES = 30  # more than a game takes to fade in
_MAX_PLANES = 16


class Camera:
    """`watch` adds to `film` the frames that each reset or step brought."""

    def __init__(self, env: Any, specs: AgentSpecs, frame_skip: int) -> None:
        self._env, self._specs = env, specs
        inner = getattr(env, "unwrapped", env)
        mode = getattr(env, "render_mode", None) or getattr(inner, "render_mode", None)
        self.animated = mode == "rgb_array_list"  # frames show a step, not the state after it
        self._renders = self.animated or mode == "rgb_array"
        if mode is None and _has_plain_render(inner):  # wrappers would refuse to call it
            self._env, self._renders = inner, True
        self.action_names: list[str] = []
        if ale_of(env):
            with EnvGuard().stepping():
                self.fps = ATARI_FPS / describe_emulator(env, frame_skip=1).frames_per_step
            self.action_names = [name.lower() for name in inner.get_action_meanings()]
            # The observation pools two frames; the rendering is one, in which sprites flicker.
            self._renders &= env.observation_space.shape != (*inner.ale.getScreenDims(), 3)
        else:
            self.fps = _frame_rate(env) / (1 if self.animated else frame_skip * _own_skip(env))
        self._blank_frames: int | None = 0  # None once a frame has shown anything
        self.film: list[np.ndarray] = []
        self._size: tuple[int, int] | None = None
        self._vector_limit = 1.0

    def watch(self, raw: RawStep) -> None:
        ended = bool((raw.terminated | raw.truncated).any())
        pictures = self._render() if self._renders else None
        for picture in self._observed(raw) if pictures is None else pictures:
            if self._size is None:
                scale = math.ceil(MIN_SIDE / max(picture.shape[:2]))
                self._size = picture.shape[0] * scale, picture.shape[1] * scale
            self._note_blank(picture, ended)
            self.film.append(drawing.fit(picture, *self._size))

    def _note_blank(self, picture: np.ndarray, ended: bool) -> None:
        if self._blank_frames is None or (picture != picture[0, 0]).any():
            self._blank_frames = None
        elif ended or self._blank_frames == BLANK_FRAMES:
            self._blank_frames = None
            log.warning(
                f"every frame so far is all {'one colour' if picture.any() else 'black'}. Check "
                "that the environment draws without a display, and that SDL_VIDEODRIVER isn't set."
            )
        else:
            self._blank_frames += 1

    def _render(self) -> list[np.ndarray] | None:
        try:
            rendered = self._env.render()
        except (NotImplementedError, ImportError, gym.error.DependencyNotInstalled) as error:
            rendered, reason = None, str(error) or "it has no `render`"
        else:
            reason = "`render` returned None"
        if rendered is None:
            log.warning(f"recording the observations, as the environment can't render: {reason}")
            self._renders = self.animated = False
            return None
        return [
            _as_rgb(frame) for frame in frames.renderings(rendered)[0 if self.animated else -1 :]
        ]

    def _observed(self, raw: RawStep) -> list[np.ndarray]:
        pictures: list[np.ndarray] = []
        vectors = []
        try:
            for team, observation in zip(
                self._specs.agents.values(), raw.observation[0], strict=True
            ):
                for spec in () if observation is ABSENT else team.inputs:
                    if isinstance(spec, Picture):
                        pictures += _whole_picture(spec, observation)
                    elif spec.kind == "vector":
                        vectors.append(frames.prepare(spec, observation))
        except EnvFault:  # what follows termination may be anything
            return []
        if pictures:
            return [drawing.tile(pictures[:_MAX_PLANES], gap=2)]
        return [self._bars(np.concatenate(vectors))] if vectors else []

    def _bars(self, values: np.ndarray) -> np.ndarray:
        self._vector_limit = max(self._vector_limit, float(np.abs(values).max()))
        canvas = drawing.Canvas(480, 320)
        canvas.text(20, 22, "Observation", drawing.TEXT, 14)
        canvas.text(460, 22, f"full height is {self._vector_limit:.3g}", drawing.MUTED, anchor="rm")
        canvas.bars(values, (20, 44, 460, 300), self._vector_limit)
        return canvas.picture()


def _has_plain_render(game: Any) -> bool:
    """Whether a game that knows of no render modes has a `render` of its own."""
    render = getattr(type(game), "render", gym.Env.render)
    if render is gym.Env.render or "render_mode" in getattr(game, "__dict__", ()):
        return False
    return len(inspect.signature(render).parameters) == 1


def _own_skip(env: Any) -> int:
    """How often the user's wrappers repeat an action, by the names that the usual ones use."""
    own = [getattr(x, "__dict__", {}) for x in layers(env) if not isinstance(x, FrameSkip)][:-1]
    counts = (each.get(name) for each in own for name in ("_skip", "skip", "num_repeats"))
    return math.prod(count for count in counts if isinstance(count, int) and count > 0)


def _frame_rate(env: Any) -> float:
    for layer in layers(env):
        metadata = getattr(layer, "metadata", None) or {}
        if rate := metadata.get("render_fps") or metadata.get("video.frames_per_second"):
            return rate
    log.warning(
        f"the environment gives no frame rate, so {DEFAULT_FPS} a second is assumed. Set "
        'metadata["render_fps"] for another.'
    )
    return DEFAULT_FPS


def _whole_picture(spec: Picture, observation: Any) -> list[np.ndarray]:
    size = spec.source_size
    whole = spec.model_copy(update={"crop": (), "size": size, "grey": False})
    colour = 3 in (spec.source_shape[-1], spec.source_channels)
    return drawing.planes(frames.prepare(whole, observation), 3 if colour else 1)


def _as_rgb(frame: np.ndarray) -> np.ndarray:
    picture = np.atleast_3d(frame)
    if picture.shape[2] not in (1, 3, 4):
        raise EnvFault(f"`render` should give a height x width x 3 array, not {np.shape(frame)}")
    if picture.dtype.kind in "fb" and picture.max() <= 1:
        picture = picture * 255
    return drawing.planes(picture[..., :3], min(picture.shape[2], 3))[0]
