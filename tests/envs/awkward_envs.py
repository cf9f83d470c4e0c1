"""Small environments that are awkward to consume, and some that are broken.

Unless a class says otherwise, the picture has three upright bands, one of them
lit, and choosing the lit band pays 1 and ends the episode.

``LEARNABLE`` gives the mean return that the greedy policy must reach after
about 10,000 training steps. The best return is 1.0, and a policy that ignores
the picture gets at most 0.5. ``REFUSED`` lists the environments on which
training must stop, with an error whose lower-cased message contains at least
one of the given words. Step numbers count over the life of an instance.
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class _CueEnv(gym.Env):
    """Draws a fresh cue for every step and pays for the matching action."""

    shape = (40, 40, 3)
    dtype = np.uint8
    bounds = (0, 255)
    dark, lit = 30, 220
    n_cues = 3
    episode_length = 1

    def __init__(self):
        self.observation_space = spaces.Box(*self.bounds, self.shape, self.dtype)
        self.action_space = spaces.Discrete(self.n_cues)
        self._cue = 0
        self._episode_steps = 0
        self._total_steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._episode_steps = 0
        self._deal()
        return self._observe(), self._info()

    def step(self, action):
        if not self.action_space.contains(action):
            raise ValueError(f"action {action!r} is outside {self.action_space}")
        self._episode_steps += 1
        self._total_steps += 1
        reward = self._pay(action)
        self._deal()
        ended = self._episode_steps >= self.episode_length
        return self._observe(), reward, ended, False, self._info()

    def _deal(self):
        self._cue = int(self.np_random.integers(self.n_cues))

    def _bands(self, shape):
        """Return a height-by-width picture with the cue's band lit."""
        picture = np.full(shape, self.dark, self.dtype)
        left = shape[1] * self._cue // self.n_cues
        right = shape[1] * (self._cue + 1) // self.n_cues
        picture[:, left:right] = self.lit
        return picture

    def _observe(self):
        return self._bands(self.shape)

    def _pay(self, action):
        return float(action == self._cue)

    def _info(self):
        return {}


# Pictures


class PlainRgb(_CueEnv):
    """An ordinary 84x84 uint8 colour picture, channels last."""

    shape = (84, 84, 3)


class FlatGrey(_CueEnv):
    """A grey picture with no channel axis."""

    shape = (40, 40)


class UnitFloat(_CueEnv):
    """Floats in 0..1, which a plain cast to integers turns black."""

    dtype = np.float32
    bounds = (0.0, 1.0)
    dark, lit = 0.1, 0.9


class ByteRangeFloat(_CueEnv):
    """Floats in 0..255, which clipping to 0..1 turns white."""

    dtype = np.float32


class ChannelsFirst(_CueEnv):
    """A colour picture laid out as (channel, height, width)."""

    shape = (3, 40, 48)

    def _observe(self):
        return np.stack([self._bands(self.shape[1:])] * 3)


class TinyPicture(_CueEnv):
    """A 7x7 colour picture."""

    shape = (7, 7, 3)


class OddSize(_CueEnv):
    """A picture 97 high and 131 wide."""

    shape = (97, 131, 3)


class FourthChannel(_CueEnv):
    """Four channels, of which only the last shows the cue."""

    shape = (40, 40, 4)

    def _observe(self):
        picture = super()._observe()
        picture[..., :3] = 128
        return picture


class AlreadyStacked(_CueEnv):
    """Four colour frames on a leading axis; only the oldest shows the cue."""

    shape = (4, 40, 40, 3)

    def _observe(self):
        frames = np.full(self.shape, self.dark, self.dtype)
        frames[0] = self._bands(self.shape[1:])
        return frames


class NestedDict(UnitFloat):
    """A float camera and a nested switch; action ``2 * band + switch`` pays."""

    n_cues = 2

    def __init__(self):
        super().__init__()
        sensors = spaces.Dict(switch=spaces.Box(0.0, 1.0, (1,), np.float32))
        self.observation_space = spaces.Dict(camera=self.observation_space, sensors=sensors)
        self.action_space = spaces.Discrete(4)
        self._switch = 0

    def _deal(self):
        super()._deal()
        self._switch = int(self.np_random.integers(2))

    def _observe(self):
        switch = np.array([self._switch], np.float32)
        return {"camera": super()._observe(), "sensors": {"switch": switch}}

    def _pay(self, action):
        return float(action == 2 * self._cue + self._switch)


class ReusedArray(_CueEnv):
    """Redraws one array in place, so a frame must be copied to be kept."""

    def __init__(self):
        super().__init__()
        self._canvas = np.zeros(self.shape, self.dtype)

    def _observe(self):
        self._canvas[...] = super()._observe()
        return self._canvas


# Actions and rewards


class NegativeStart(_CueEnv):
    """The actions are -1, 0 and 1, and each pays for one band."""

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Discrete(3, start=-1)

    def _pay(self, action):
        return float(action == self._cue - 1)


class ActionGrid(_CueEnv):
    """The action is a 2x2 grid; each cell that suits the cue pays a quarter."""

    n_cues = 2
    targets = (((0, 2), (1, 0)), ((1, 0), (0, 1)))

    def __init__(self):
        super().__init__()
        self.action_space = spaces.MultiDiscrete([[2, 3], [2, 3]])

    def _pay(self, action):
        return float(np.mean(np.equal(action, self.targets[self._cue])))


class OffCentreBox(_CueEnv):
    """An action in 10..20 pays within 2 of the cue's target, 12.5 or 17.5."""

    n_cues = 2
    targets = (12.5, 17.5)

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Box(10.0, 20.0, (1,), np.float32)

    def _pay(self, action):
        return float(abs(action[0] - self.targets[self._cue]) <= 2.0)


class IntegerReward(_CueEnv):
    """Every episode lasts one step and pays a Python ``int``."""

    def _pay(self, action):
        return int(action == self._cue)


# Masks


class _BlockedEnv(_CueEnv):
    """Two steps worth 0.5 each, with one of four actions blocked at each.

    The picture does not show the block. The lit band pays, or the next one
    round when it is blocked, so even a trained policy needs the mask.
    """

    n_cues = 4
    episode_length = 2

    def __init__(self):
        super().__init__()
        self._allowed = np.ones(self.n_cues, bool)

    def _deal(self):
        super()._deal()
        blocked = self.np_random.integers(self.n_cues)
        self._allowed = np.arange(self.n_cues) != blocked

    def _pay(self, action):
        if not self._allowed[action]:
            raise ValueError(f"action {action} is blocked in this position")
        paying = self._cue
        if not self._allowed[paying]:
            paying = (paying + 1) % self.n_cues
        return float(action == paying) / self.episode_length


class MaskInInfo(_BlockedEnv):
    """``info["action_mask"]`` holds an int8 1 for every allowed action."""

    def _info(self):
        return {"action_mask": self._allowed.astype(np.int8)}


class MaskFromLegalMoves(_BlockedEnv):
    """The mask comes from a method with a name of its own, ``legal_moves``."""

    def legal_moves(self):
        """Return one boolean per action, true where it is allowed."""
        return self._allowed.copy()


class MaskFromActionMasks(_BlockedEnv):
    """The mask comes from an ``action_masks`` method."""

    def action_masks(self):
        """Return one boolean per action, true where it is allowed."""
        return self._allowed.copy()


# Broken environments


class BadPayout(_CueEnv):
    """Step 7 pays NaN. The error must point at the reward."""

    def _pay(self, action):
        return float("nan") if self._total_steps == 7 else super()._pay(action)


class DeadSensorCell(UnitFloat):
    """The frame from step 7, in mid-episode, holds one NaN."""

    shape = (1, 40, 40)
    episode_length = 4

    def _observe(self):
        picture = self._bands(self.shape[1:])[np.newaxis]
        if self._total_steps == 7:
            picture[0, 20, 20] = np.nan
        return picture


class NoWayOut(MaskFromActionMasks):
    """After step 7, in mid-episode, the mask allows no action at all."""

    def _deal(self):
        super()._deal()
        if self._total_steps == 7:
            self._allowed[:] = False


class FourValueStep(_CueEnv):
    """``step`` returns one done flag where two flags are required."""

    def step(self, action):
        observation, reward, ended, _, info = super().step(action)
        return observation, reward, ended, info


class SwappedSides(_CueEnv):
    """Declares pictures of shape (40, 48, 3) but returns (48, 40, 3)."""

    shape = (40, 48, 3)

    def _observe(self):
        return self._bands((48, 40, 3))


class FailsMidRun(_CueEnv):
    """Raises at step 50. Its own message must reach the user."""

    def step(self, action):
        result = super().step(action)
        if self._total_steps == 50:
            raise RuntimeError("camera unplugged")
        return result


# Evaluation


class NeverEnds(_CueEnv):
    """Pays 1 per step for ever, so evaluation must cut the episode short."""

    episode_length = float("inf")

    def _pay(self, action):
        return 1.0


LEARNABLE = {
    "PlainRgb": 0.9,
    "FlatGrey": 0.9,
    "UnitFloat": 0.9,
    "ByteRangeFloat": 0.9,
    "ChannelsFirst": 0.9,
    "TinyPicture": 0.9,
    "OddSize": 0.9,
    "FourthChannel": 0.9,
    "AlreadyStacked": 0.9,
    "NestedDict": 0.9,
    "ReusedArray": 0.9,
    "NegativeStart": 0.9,
    "ActionGrid": 0.9,
    "OffCentreBox": 0.9,
    "IntegerReward": 0.9,
    "MaskInInfo": 0.9,
    "MaskFromLegalMoves": 0.9,
    "MaskFromActionMasks": 0.9,
}

REFUSED = {
    "BadPayout": ("reward",),
    "DeadSensorCell": ("observation", "frame"),
    "NoWayOut": ("mask", "no legal", "no valid", "no allowed"),
    "FourValueStep": ("terminated", "truncated", "five values", "old gym"),
    "SwappedSides": ("declare", "observation_space", "observation space"),
    "FailsMidRun": ("camera unplugged",),
}


class MaskInObservation(gym.ObservationWrapper):
    def __init__(self):
        super().__init__(MaskInInfo())
        self.env._info = dict
        mask = spaces.MultiBinary(4)
        self.observation_space = spaces.Dict(view=self.env.observation_space, action_mask=mask)

    def observation(self, observation):
        return {"view": observation, "action_mask": self.env._allowed}
