"""Find which keys a game reads, and which of its variables look like a score or an ending."""

import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from pixelpg.config.settings import EnvSettings, GameSettings
from pixelpg.errors import command_line
from pixelpg.games.unchanged.env import UnchangedGame
from pixelpg.games.unchanged.keys import keys_in

STEPS, FRAMES, SHOWN = 120, 12, 5
MOVES = ("left", "right", "up", "down"), ("a", "d", "w", "s")
BUTTONS = "space", "z", "x", "ctrl", "shift"
MENU_KEYS = "escape", "return", "p", "q", "r", "m"
SCORES = "score", "points?|pts|punt[oa]s?|pontos", "coins?|kills?|passed|eaten|caught|hits|lines"
GROWING = r"snake|body|tail|segments"
NO_SCORE = (
    r"high|best|\b(hi|end|win|winning|goal|target|max|last|prev|top|per|x|y)\b"
    r"|font|text\b|pos|size|timer|colou?r"
)
# The words of a variable's name, whether it is true at first, and the ending that it suggests.
ENDINGS = [
    (r"\b(game ?over|over|dead|died|lost|crashed|ended|finished|done)$", False, "{name}"),
    (r"\b(lives|life|health|hp)( left)?$", True, "{name} <= 0"),
    (r"\b(alive|active|playing)$", True, "{negation}{name}"),
    (r"\b(miss(ed|es)|deaths?( count)?|mistakes)$", False, "{name} >= {limit}"),
    (r"\b(running|run)$", True, "{negation}{name}"),  # last, as it may only mean the window
]
FINAL_STATES = "(?i)over|dead|los[et]|end"


def survey(settings: EnvSettings) -> dict[str, Any]:
    """What `check` reports. Its command has the user's settings, and best guesses for the rest."""
    given = settings.game

    def opened(keys: tuple[str, ...], start: tuple[str, ...]) -> contextlib.closing[UnchangedGame]:
        game = GameSettings(keys=keys, score="0", start=start)
        changed = settings.model_copy(update={"game": game, "frame_skip": FRAMES})
        return contextlib.closing(UnchangedGame(changed, is_guess=True))

    with opened((), ("wait",)) as env:
        source, is_page = env.describe()[0], env.is_page
    keys = keys_in(source, is_page)
    names_moves = any(len({*keys} & {*group}) > 1 for group in MOVES)
    actions = given.keys or _for_playing(keys if names_moves else [*keys, *MOVES[0], "space"])
    with opened(actions, given.start) as env:
        history, taps = _random_play(env), env.opening.taps
        # One that it doesn't name may not be read, and one that starts it may do nothing else.
        sure = given.keys or {*keys} - {*taps}
        actions = tuple(key for key in actions if key in sure or env.responds_to(key))
    keys += [key for key in actions if key not in keys and not given.keys]
    scores, endings = _scores(history), list(_endings(history, source, is_page))[:SHOWN]
    words = ["pixelpg", "train", settings.id, "--keys", ",".join(actions) or "KEYS"]
    words += ["--score", given.score or next(iter(scores), "SCORE")]
    words += ["--over", over] if (over := given.over or next(iter(endings), "")) else []
    words += ["--set", f"game.start={','.join(given.start)}"] if given.start else []
    summary = [
        ["environment", str(settings.id)],
        ["keys", ", ".join(keys) or "none is named in its source"],
        ["start", f"after {', '.join(taps)}" if taps else "at once"],
        ["scores", "; ".join(scores) or "no variable looks like one"],
        ["endings", "; ".join(endings) or "none seen. It ends when it exits or starts over"],
        ["train with", command_line(words)],
    ]
    found = {"keys": keys, "scores": scores, "endings": endings, "command": command_line(words)}
    return {"environment": str(settings.id), **found, "summary": summary}


def _for_playing(keys: list[str]) -> tuple[str, ...]:
    moves = next(filter(None, ([key for key in group if key in keys] for group in MOVES)), [])
    usual = moves + [key for key in BUTTONS if key in keys]
    return tuple(usual or [key for key in keys if key not in MENU_KEYS])


def _random_play(env: UnchangedGame) -> dict[str, list[list[Any]]]:
    """The values of each variable that is nearly always there, episode by episode."""
    history: dict[str, dict[int, list[Any]]] = defaultdict(lambda: defaultdict(list))
    rng, episode, is_over = np.random.default_rng(0), 0, True
    for action in rng.integers(len(env.get_action_meanings()), size=STEPS):
        if is_over:
            env.reset(seed=(episode := episode + 1))
        is_over = not is_over and env.step(action)[2]
        for name, value in env.describe()[1].items():
            history[name][episode].append(value)
    listed = {name: list(episodes.values()) for name, episodes in history.items()}
    return {
        name: each
        for name, each in listed.items()
        if sum(map(len, each)) > 0.9 * STEPS and not _is_table_entry(name, each)
    }


def _is_table_entry(name: str, episodes: list[list[Any]]) -> bool:
    """Or a setting deep inside an engine: it never changes."""
    is_deep = name.count(".") > 1 and not re.fullmatch("score|over|lives", _last_words(name))
    return bool(is_deep or re.search(r"[A-Z]\[", name)) and len({*itertools.chain(*episodes)}) == 1


def _is_size(name: str) -> bool:
    return name.startswith("len(") or name.endswith(".length")


def _last_words(name: str) -> str:
    """As `game over` for `self.gameOver`."""
    leaf = re.findall(r"(?:[^\W\d]|\$)[\w-]*", re.sub(r"\.textContent.*|\.length$", "", name))[-1]
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]", " ", leaf).lower().strip()


def _scores(history: dict[str, list[list[Any]]]) -> list[str]:
    """Those with the name of a score, and then counters that now and then go one way."""
    ranked = []
    for name, episodes in history.items():
        words, values = _last_words(name), [value for each in episodes for value in each]
        if re.search(NO_SCORE, words) or any(isinstance(value, str | bool) for value in values):
            continue
        changes = np.concatenate([np.diff(each) for each in episodes])
        rises, falls, is_size = (changes > 0).sum(), (changes < 0).sum(), _is_size(name)
        naming = [bool(re.search(rf"\b({names})\d?\b", words)) for names in SCORES]
        if any(naming) and not is_size:
            ranked.append((0, not rises, naming.index(True), len(name), name))
        elif is_size and re.search(GROWING, words):
            ranked.append((1, False, -1, len(name), name))
        elif "[" in name or any(re.search(pattern, words) for pattern, _, _ in ENDINGS):
            continue
        elif 0 < rises + falls < len(changes) / 4 and not (rises and falls) and (rises or is_size):
            ranked.append((1, False, bool(falls), len(name), f"-{name}" if falls else name))
    return [each[-1] for each in sorted(ranked)][:SHOWN]


def _endings(history: dict[str, list[list[Any]]], source: str, is_page: bool) -> Iterator[str]:
    """First those that came true in random play."""
    found = []
    for name, episodes in history.items():
        words, first = _last_words(name), episodes[0][0]
        values = {value for each in episodes for value in each}
        if isinstance(first, str):
            states = {v for v in values - {first} if re.fullmatch(r"[\w -]{1,12}", str(v))}
            last = sorted(state for state in map(str, states) if re.search(FINAL_STATES, state))
            found += [(False, 0, len(name), f'{name} == "{state}"') for state in last]
            continue
        if re.search("state|mode|status|scene|screen", words) and not name.isupper():
            final = (each for each in history if re.search("GAME_?OVER|DEAD|LOST", each))
            found += [(False, 0, 0, f"{name} == {each}") for each in final]
        leaf = re.escape(name.rpartition(".")[2])
        limit = re.search(rf"\b{leaf}\s*(?:>=|===?|<)\s*([1-9]\d*)", source)
        fields = {"negation": "!" if is_page else "not ", "limit": limit[1] if limit else 1}
        for rank, (pattern, true_at_first, form) in enumerate(ENDINGS):
            if re.search(pattern, words) and bool(first) == true_at_first and not _is_size(name):
                is_doubtful = len(values) < 2 or rank == len(ENDINGS) - 1
                found.append((is_doubtful, rank, len(name), form.format(name=name, **fields)))
    return (each[-1] for each in sorted(found))
