"""Train reinforcement-learning agents from pixels.

The names in `__all__` and in `pixelpg.parts` are the whole public interface.
"""

import gymnasium
import lazy_loader

__version__ = "0.1.0"
# __init__.pyi lists the names. Each is imported on first use, so that this doesn't load torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

gymnasium.register("pixelpg/Slingshot-v0", "pixelpg.games.slingshot.env:SlingshotEnv")
