"""Stored runs name the traffic game as `pixelpg.envs.traffic:TrafficEnv`."""

from pixelpg.games.traffic import TrafficEnv as TrafficEnv
