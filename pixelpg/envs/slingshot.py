"""Stored runs name Slingshot as `pixelpg.envs.slingshot.env:SlingshotEnv`."""

from pixelpg.games.slingshot import __path__ as __path__
