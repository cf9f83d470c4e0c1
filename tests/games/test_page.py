"""Small pages, played in real Chromium."""

import contextlib
import functools
import http.server
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pixelpg.config.layers import validate
from pixelpg.envs.make import make_env
from pixelpg.errors import InputError, RunError
from pixelpg.games.unchanged.survey import survey
from tests.games.test_script import brief_search, episode, survivors_of_a_kill  # noqa: F401

GATES = Path(__file__).parents[2] / "tools" / "examples" / "gates.html"
PAGE = """<!doctype html><canvas width=40 height=30 style="background: blue"></canvas>
<script type=module src=game.js></script>"""
GAME = """
const pen = document.querySelector("canvas").getContext("2d"), player = {score: 0};
let right = false;
onkeydown = (event) => { if (event.keyCode == 39) right = true; };
onkeyup = (event) => { if (event.code == "ArrowRight") right = false; };
function loop() {
  player.score += right;
  pen.clearRect(0, 0, 40, 30);
  pen.fillStyle = "red";
  pen.fillRect(player.score % 40, 0, 1, 30);
  pen.fillRect(Math.random() * 40, 20, 1, 10);
  EACH_FRAME;
  requestAnimationFrame(loop);
}
"""


def settings(name, keys="right", score="player.score", over="", **env):
    game = {"keys": keys, "score": score, "over": over}
    return validate({"env": {"id": name, **env}, "game": game}).env


@pytest.fixture(scope="module", autouse=True)
def gates():
    """While it is open, the other pages share its browser."""
    with contextlib.closing(
        make_env(settings(GATES, "left,right", "passed", "missed >= 3", frame_skip=20), film=True)
    ) as env:
        yield env


@pytest.fixture
def page(tmp_path):
    with contextlib.ExitStack() as stack:

        def make(each_frame="", start="loop()", name=tmp_path / "game.html", **changes):
            (tmp_path / "game.html").write_text(PAGE)
            (tmp_path / "game.js").write_text(GAME.replace("EACH_FRAME", each_frame) + start)
            return stack.enter_context(contextlib.closing(make_env(settings(name, **changes))))

        yield make


def test_a_seed_gives_one_episode(gates):
    (first, rewards, ended), other, again = (episode(gates, [1, 2] * 40, s) for s in (1, 2, 1))
    assert ended and np.array_equal(first, again[0]) and rewards == again[1]
    assert not np.array_equal(first[:8], other[0][:8])
    assert first.shape[1:] == (100, 100, 3) and gates.render().shape == (400, 400, 3)


def test_a_module_with_assets_a_title_and_timers_from_a_server(page, tmp_path):
    Image.new("RGB", (2, 2), "lime").save(tmp_path / "dot.png")
    start = """
    const dot = new Image();
    let rings = 0, began;
    addEventListener("keydown", async (event) => {
      if (event.key != "Enter" || began) return;
      began = Date.now();
      await new Promise((done) => { dot.onload = done; dot.src = "dot.png"; });
      fetch("scores", {method: "POST"}).catch(() => {});
      setInterval(() => rings++, 250);
      loop();
    });
    """
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(f"{self.command} {self.path}")

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        env = page(
            "pen.drawImage(dot, 38, 0)",
            start,
            f"http://127.0.0.1:{server.server_port}/game.html",
            score="player.score + 100 * rings",
            over="Date.now() - began > 900",
            frame_skip=15,
        )
        pictures, rewards, ended = episode(env, [1, 0, 1, 0, 0])
        server.shutdown()
    assert (rewards, ended) == ([115, 100, 115, 0], True)
    assert pictures[1, 0, [0, 15, 39]].tolist() == [[0, 0, 255], [255, 0, 0], [0, 255, 0]]
    assert sorted(requests) == ["GET /dot.png", "GET /game.html", "GET /game.js"]


@pytest.mark.parametrize(
    ("ending", "rewards"),
    [("alert('Over'), location.reload()", [1, 1, 1]), ("player.score = 0", [1, 1, 0])],
)
def test_a_reload_or_a_fresh_start_ends_the_episode(page, ending, rewards):
    env = page(f"if (player.score == 3) {ending}")
    assert episode(env, [1] * 5)[1:] == (rewards, True)


def test_a_page_reads_only_the_files_in_its_own_folder(tmp_path):
    (folder := tmp_path / "game").mkdir()
    (folder / "near.txt").write_text("1")
    (tmp_path / "far.txt").write_text("10")
    reading = """
    for (const name of ["near.txt", "../far.txt", "..%2Ffar.txt"])
      fetch(name).then((file) => file.text()).then((text) => (player.read += +text), () => {});
    """
    (folder / "game.html").write_text(PAGE)
    (folder / "game.js").write_text(
        GAME.replace("EACH_FRAME", "") + f"player.read = 0;{reading}loop()"
    )
    with contextlib.closing(make_env(settings(folder / "game.html"))) as env:
        assert env.unwrapped.describe()[1]["player.read"] == 1


def test_a_misspelt_property_is_named(page, monkeypatch):
    monkeypatch.setattr("pixelpg.games.unchanged.env.USUAL_OPENINGS", [()])
    with pytest.raises(
        InputError, match=r"player\.scor is undefined\. Did you mean 'player\.score'"
    ):
        page(over="player.scor > 5")


def test_a_crash_shows_the_pages_own_line(page):
    with pytest.raises(RunError, match="raised ReferenceError: boom") as caught:
        page("if (right) boom()")
    assert "game.js:12" in str(caught.value.__cause__)


def test_check_finds_the_keys_and_the_variables():
    found = survey(settings(GATES, keys="", score=""))
    assert found["command"].endswith("--keys left,right --score passed --over 'missed >= 3'")


def test_a_missing_browser_gets_the_command(monkeypatch, tmp_path):
    monkeypatch.setattr("pixelpg.games.unchanged.env._browsers", set())
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PLAYWRIGHT_BROWSERS_PATH", str(tmp_path))
    with pytest.raises(InputError, match="-m playwright install chromium"):
        make_env(settings(GATES))


def test_no_process_outlives_a_kill():
    assert not survivors_of_a_kill(GATES, "passed")
