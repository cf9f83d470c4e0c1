"""Train reinforcement-learning agents from pixels.

The names in `__all__` and in `pixelpg.parts` are the whole public interface.
"""

import gymnasium
import lazy_loader

from pixelpg.from_python import from_python

__version__ = "0.1.0"
# __init__.pyi lists the names. Each is imported on first use, so that this doesn't load torch.
_import, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    value = _import(name)
    if not isinstance(value, type):
        value = from_python(value)
        value.__module__ = __name__  # where pickle will look for it
    globals()[name] = value
    return value


gymnasium.register("pixelpg/Slingshot-v0", "pixelpg.games.slingshot.env:SlingshotEnv")
