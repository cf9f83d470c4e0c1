"""What `evaluate`, `compare`, `plot` and `record` return, and how each shows itself to people."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pixelpg.errors import printable

MIN_RUNS, MIN_SEEDS_PER_ENV = 5, 3  # for an interval over seeds
_TAGS = {
    ".gif": '<img src="data:image/gif;base64,{}">',
    ".svg": '<img src="data:image/svg+xml;base64,{}">',
    ".mp4": '<video controls src="data:video/mp4;base64,{}"></video>',
}
_ESTIMATORS = {"weighted_pdis": "weighted estimate", "pdis": "plain estimate", "fqe": "fitted Q"}


class Report(dict[str, Any]):
    """The fields of the command's `--json`, by key or as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """A notebook shows what the command prints."""
        if "groups" in self:
            printer.text(describe_comparison(self))
        else:
            printer.text(
                describe_evaluation(self) if {"greedy", "failed"} & {*self} else repr(self)
            )


def describe_evaluation(report: Report) -> str:
    if "runs" in report:
        rows = [[x["path"], x["env"], *_figure(*supported(x)), _wins(x)] for x in report["runs"]]
        return f"Mean scores\n{_table(rows)}"
    text = _describe_estimates(report) if "estimates" in report else _describe_episodes(report)
    if "checkpoints" not in report:
        return text
    rows = [
        [f"step {each['step']:,}", *_figure(each["mean"], each["ci95"]), _remark(each)]
        for each in report["checkpoints"]
    ]
    return f"Checkpoints\n{_table(rows)}\nThe best is {printable(report['path'])}\n{text}"


def supported(report: Report) -> tuple[float | None, Sequence[float] | None]:
    """The mean score and its interval, unless they come from logs that can't tell them."""
    if "estimates" not in report:
        return report["mean"], report["ci95"]
    found = report["estimates"].get(report["recommended"], {})
    return found.get("value"), found.get("ci95")


def _remark(checkpoint: Report) -> str:
    doubted = checkpoint.get("recommended", "") is None
    remarks = {"best": checkpoint.get("best"), "the logs don't support it": doubted}
    return ", ".join(remark for remark, holds in remarks.items() if holds)


def _describe_episodes(report: Report) -> str:
    rows = [
        ["mean", *_figure(report["mean"], report["ci95"])],
        ["median", *_figure(report["median"], report["median_ci95"])],
        ["interquartile mean", *_figure(report["iqm"], report["iqm_ci95"])],
    ]
    if scaled := report.get("human_normalized"):
        rows.append(["human-normalised", *_figure(scaled["value"], scaled["ci95"])])
    teams = report.get("teams", {}).items()
    rows[:0] = [[f"team {team}", *_figure(each["mean"], each["ci95"])] for team, each in teams]
    rows[:0] = _results(report) if "against" in report else []
    if "shaped" in report:
        rows.append(["shaped score", number(report["shaped"])])
    rows += [[f"info/{name}", number(mean)] for name, mean in report.get("info", {}).items()]
    rows += [[f"with {name}", number(mean)] for name, mean in report.get("perturbed", {}).items()]
    play = "greedy" if report["greedy"] else "sampled"
    cut = f", {report['truncated']} cut short by a time limit" if report["truncated"] else ""
    count = _count(len(report["returns"]), "episode")
    play = f"against {printable(report['against'])}, {play}" if "against" in report else play
    text = f"{count} of {printable(report['env'])}, {play} actions{cut}\n{_table(rows)}"
    if len(report["returns"]) > 1 and len(set(report["returns"])) == 1:
        text += "\nAll scored the same, so the intervals say nothing about rarer outcomes."
    return text


def _wins(report: Report) -> str:
    if "against" not in report:
        return ""
    return f"wins {report['wins'] / len(report['returns']):.0%} against {report['against']}"


def _results(report: Report) -> list[list[str]]:
    total = len(report["returns"])
    shares = [
        [
            name,
            f"{report[name]:,} ({report[name] / total:.0%})",
            f"95% interval {low:.0%} to {high:.0%}",
        ]
        for name, (low, high) in report["shares_ci95"].items()
    ]
    seats = report["seats"].items()
    return shares + [
        [f"as {seat}", "", ", ".join(f"{k} {n}" for k, n in x.items())] for seat, x in seats
    ]


def _describe_estimates(report: Report) -> str:
    rows = [
        [
            label,
            *_figure(each["value"], each["ci95"]),
            {name: "read this", None: "the logs don't support it"}.get(report["recommended"], ""),
        ]
        for name, label in _ESTIMATORS.items()
        if (each := report["estimates"].get(name))
    ]
    for label, key in (
        ("effective sample size", "effective_sample_size"),
        ("the logger's own score", "logged_mean"),
        ("action agreement", "action_agreement"),
        ("log-likelihood per step", "log_likelihood"),
    ):
        if report[key] is not None:
            rows.append([label, number(report[key])])
    cut = f", {report['truncated']} cut short by a time limit" if report["truncated"] else ""
    return f"From {_count(report['episodes'], 'logged episode')}{cut}\n{_table(rows)}"


def describe_comparison(report: Report) -> str:
    lines = []
    for env in dict.fromkeys(group["env"] for group in report["groups"]):
        groups = [group for group in report["groups"] if group["env"] == env]
        rows = [
            [
                each["label"],
                _count(len(each["runs"]), "run"),
                *_spread(each),
                *(f"{name} {number(mean)}" for name, mean in each["metrics"].items()),
            ]
            for each in sorted(groups, key=lambda group: -group["iqm"])
        ]
        lines += [
            f"{printable(env)}: interquartile mean of the {report['protocol']['scores']} scores",
            _table(rows),
        ]
        few = {group["label"] for group in groups if group["too_few_seeds"]}
        rows = [
            [
                f"{each['first']} over {each['second']}",
                *_figure(each["probability_of_improvement"], each["ci95"])[
                    : 1 if few & {each["first"], each["second"]} else 2
                ],
                each["verdict"],
            ]
            for each in report["comparisons"]
            if each["env"] == env
        ]
        lines += ["Probability of improvement", _table(rows)] if rows else []
    if any(group["too_few_seeds"] for group in report["groups"]):
        lines.append(
            f"An interval needs {MIN_RUNS} runs in a group, and {MIN_SEEDS_PER_ENV} in each "
            "environment. Train on more seeds to get one."
        )
    return "\n".join(lines)


def _spread(group: Report) -> list[str]:
    if not group["too_few_seeds"] or len(group["runs"]) == 1:
        return _figure(group["iqm"], group["ci95"])
    return [number(group["iqm"]), "runs from {} to {}".format(*map(number, group["range"]))]


def describe_predictions(predictions: Sequence[Mapping[str, Any]]) -> str:
    rows = []
    for each in predictions:
        chances = each["probabilities"] or []
        choices = chances if not chances or isinstance(chances[0], list) else [chances]
        chance = f"probability {np.prod([max(row) for row in choices]):.2f}" if choices else ""
        rows.append([each["path"], f"action {each['action']}", chance])
    return _table(rows, indent="")


def _figure(value: float | None, ci95: Sequence[float] | None) -> list[str]:
    if value is None:
        return ["the logs can't tell"]
    if ci95 is None:
        return [number(value), "no interval"]
    return [number(value), f"95% interval {number(ci95[0])} to {number(ci95[1])}"]


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.{3 + (abs(value) >= 1)}g}"


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _table(rows: Sequence[Sequence[str]], indent: str = "  ") -> str:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(len(row[i]) for row in rows if i < len(row)) for i in range(max(map(len, rows)))]
    return "\n".join((indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows)


class ShownPath(type(Path())):  # type: ignore[misc]
    """The path of a picture or a film that pixelpg wrote. It shows itself in a notebook."""

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        suffix = self.suffix.lower()
        if suffix not in (".png", *_TAGS) or not self.is_file():
            return {}
        data = base64.b64encode(self.read_bytes()).decode()
        return {"text/html": _TAGS[suffix].format(data)} if suffix in _TAGS else {"image/png": data}
