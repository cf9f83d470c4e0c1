"""The commands that use a trained run. Each imports its work late, so that --help is quick."""

import json

from pixelpg.cli import options


def evaluate(
    run: options.Run,
    env: options.Env = None,
    episodes: options.Episodes = 20,
    seed: options.Seed = 0,
    greedy: options.Greedy = False,
    max_steps: options.MaxSteps = None,
    as_json: options.Json = False,
    trust: options.Trust = False,
) -> None:
    """Score a run on episodes that training never saw."""
    from pixelpg.offline.evaluate import evaluate

    report = evaluate(
        run, env=env, episodes=episodes, seed=seed, greedy=greedy, max_steps=max_steps, trust=trust
    )
    low, high = report.ci95
    text = f"mean {report.mean:.4g} (95% interval {low:.4g} to {high:.4g})"
    print(json.dumps(report) if as_json else text)


COMMANDS = {"eval": evaluate}
