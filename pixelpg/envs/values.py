"""Check the single values that an environment returns."""

from decimal import Decimal
from numbers import Real
from typing import Any

from pixelpg.errors import EnvFault

MAX_REWARD = 1e15  # the square of a return must fit in a float32


def checked_flag(value: Any, name: str) -> bool:
    if value is True or value is False:
        return value
    flag = one_value(value)
    if flag not in (0, 1):
        raise EnvFault(f"`{name}` should be True or False, but is {value!r:.60}")
    return bool(flag)


def checked_reward(value: Any) -> float:
    if not isinstance(plain := one_value(value), Real | Decimal):
        raise EnvFault(f"the reward should be one number, but is {value!r:.60}")
    reward: Any = plain  # not a float yet: a huge integer would overflow
    if reward != reward or not -MAX_REWARD <= reward <= MAX_REWARD:
        raise EnvFault(f"the reward is {reward}. Return a finite number within ±{MAX_REWARD:g}.")
    return float(reward)


def one_value(value: Any) -> Any:
    """The plain value in a scalar, or in an array, tensor or list with one entry."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return one_value(value[0]) if isinstance(value, list | tuple) and len(value) == 1 else value
