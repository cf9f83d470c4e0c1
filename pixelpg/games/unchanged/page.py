"""Run pages in one Chromium, a tab each, and answer their environments."""

import base64
import contextlib
import functools
import itertools
import json
import mimetypes
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import cv2
import numpy as np
from playwright.sync_api import Browser, Error, Playwright, Request, Route, sync_playwright

from pixelpg.backend.processes import Failure, Pipe
from pixelpg.errors import InputError, PixelpgError, RunError, command_line
from pixelpg.games.unchanged.keys import KEYS
from pixelpg.games.unchanged.reports import LEAST_SIDE, Report, Setup, halved

BROWSERS = "chromium", "chromium-browser", "google-chrome", "google-chrome-stable"
FLAGS = "--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"
# Modules and canvases need an origin, which files lack. Requests for it never reach a socket.
LOCAL, UNRESOLVED = "http://game.localhost", "--host-resolver-rules=MAP game.localhost ~NOTFOUND"
SHIM = Path(__file__).with_name("page.js").read_text("utf-8")
LIBRARY_BYTES = 300_000  # a script of this size names every key, so it tells nothing
LIBRARY_NAMES = re.compile(r"(jquery|phaser|p5|pixi|three|bootstrap)\b.*\.js$", re.I)
# Where the game's loop is: a call that starts a timer or a frame, or the start of a function that
# an engine calls. What is put there adds no argument, and its `eval` sees the variables around it.
PEEPHOLES = {
    rb"(?<!function )\b(?:requestAnim\w*Frame|setInterval|setTimeout)\s*\((?![^()]*\)\s*\{)": (
        b"...self.__pixelpg?.see(%d,$=>eval($))??[],"
    ),
    rb"(?<![.\w])(?:update|draw)(?:\s*:\s*function)?\s*\([\w\s,]*\)\s*\{": (
        b"self.__pixelpg?.see(%d,$=>eval($));"
    ),
}
DECLARED = re.compile(
    r"(?:\b(?:var|let|const)\s+|\bwindow\.|[,;{\n]\s*)([A-Za-z_$][\w$]*)\s*(?:=[^=>]|[,;])"
)


def serve(pipe: Pipe) -> None:
    cv2.setNumThreads(1)
    pages: dict[int, Page] = {}
    with sync_playwright() as playwright:
        launch = functools.cache(functools.partial(_launch, playwright))
        while True:
            game, method, arguments = pipe.receive()
            try:
                if method == "open":
                    is_local = Path(arguments[0].location).is_absolute()
                    pages[game] = Page(launch(is_local), *arguments)
                page = pages.pop(game, None) if method == "close" else pages[game]
                pipe.send(getattr(page, method)(*arguments) if page and method != "open" else None)
            except Error as error:
                pipe.send(Failure.of(RunError(f"Chromium failed: {error.message.splitlines()[0]}")))
            except PixelpgError as error:
                pipe.send(Failure(error, getattr(error, "__notes__", [""])[0]))


def _launch(playwright: Playwright, is_local: bool) -> Browser:
    """Pages from elsewhere get a browser with its sandbox, whatever was opened before them."""
    found = next(filter(None, map(shutil.which, BROWSERS)), None)
    if not (found or Path(playwright.chromium.executable_path).exists()):
        install = command_line([sys.executable, "-m", "playwright", "install", "chromium"])
        raise InputError(f"a page needs Chromium, and none was found. Run: {install}")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # for whom the sandbox won't start
    return playwright.chromium.launch(
        executable_path=found,
        args=[*FLAGS, UNRESOLVED],
        chromium_sandbox=not (is_root or is_local),
    )


class Page:
    def __init__(self, browser: Browser, setup: Setup) -> None:
        self._setup, self._file = setup, Path(setup.location)
        self._is_local = self._file.is_absolute()
        self._url = LOCAL + urlsplit(self._file.as_uri()).path if self._is_local else setup.location
        self._context = browser.new_context(
            viewport={"width": 1024, "height": 768}, bypass_csp=True, service_workers="block"
        )
        self._context.route("**/*", self._serve)
        self._page = self._context.new_page()
        self._session = self._context.new_cdp_session(self._page)
        self._session.send("Page.enable")
        self._shim: dict[str, Any] | None = None
        self._places = itertools.count(1)
        self._sources: dict[str, str] = {}
        self._responses: dict[str, dict[str, Any]] = {}  # so that a server is asked only once

    def reset(self, seed: int) -> Report:
        source = self._source()
        self._load(seed, source)
        if self._source() != source:  # the first load has shown what the source is
            self._load(seed, self._source())
        return self.play((), 1, False)

    def play(self, keys: tuple[str, ...], frames: int, watching: bool) -> Report:
        state = self._call("play", keys, frames, watching)
        if crash := state["crash"].replace(LOCAL, ""):
            error = RunError(f"{self._file.name} raised {crash.splitlines()[0]}")
            error.add_note(f"\n{crash}")
            raise error
        small, whole = (text and _decoded(base64.b64decode(text)) for text in state["pictures"])
        if small is None:  # it is drawn with elements, and not on a canvas
            small = halved(whole := _decoded(self._page.screenshot(animations="disabled")))
        facts = (state[key] for key in ("seconds", "score", "over", "exited", "problem", "isWrong"))
        return Report(small, whole if self._setup.film else None, *facts)

    def describe(self) -> tuple[str, dict[str, Any]]:
        source = self._source()
        return source, self._call("describe", sorted({*DECLARED.findall(source)}))

    def close(self) -> None:
        self._context.close()

    def _source(self) -> str:
        return "\n".join(text for _, text in sorted(self._sources.items()))

    def _load(self, seed: int, source: str) -> None:
        score, over = self._setup.score, self._setup.over
        names = "|".join(map(re.escape, re.findall(r"[A-Za-z_$][\w$]*", score)))
        paths = re.findall(r"(?<![\w.$)\]])[A-Za-z_$][\w$]*(?:\.[\w$]+)+", over)
        lowered = rf"\b({names})\s*(-=|--|- |\+= *-)|--\s*[\w.]*\b({names})\b"
        subtracts = re.search(r"-(?![?\w-]*[\"'\\])", score)  # outside an id or a pattern
        setup = {
            "seed": seed,
            "score": score,
            "over": over,
            "film": self._setup.film,
            "keys": KEYS,
            "leastSide": LEAST_SIDE,
            "canFall": bool(subtracts or re.search(lowered, source)),
            "unknownPaths": [p for p in paths if not re.search(rf"\b{p.split('.')[-1]}\b", source)],
        }
        if self._shim:
            self._session.send("Page.removeScriptToEvaluateOnNewDocument", self._shim)
        script = f"(\n{SHIM})({json.dumps(setup)})"
        self._shim = self._session.send("Page.addScriptToEvaluateOnNewDocument", {"source": script})
        origin = "://".join(urlsplit(self._url)[:2])
        self._session.send("Storage.clearDataForOrigin", {"origin": origin, "storageTypes": "all"})
        try:
            # Going to the same address again would only scroll, if that has a # in it.
            response = self._page.reload() if source else self._page.goto(self._url)
        except Error as error:
            reason = error.message.splitlines()[0]
            raise InputError(f"can't open {self._setup.location}: {reason}.") from None
        if response and not response.ok:
            raise InputError(f"can't open {self._setup.location}: status {response.status}.")

    def _call(self, method: str, *arguments: Any) -> Any:
        code = f"__pixelpg.{method}(...{json.dumps(arguments)})"
        answer = self._session.send("Runtime.evaluate", {"expression": code, "awaitPromise": True})
        if "exceptionDetails" in answer:
            raise RunError(
                f"{self._file.name} can't be read: {answer['result'].get('description')}"
            )
        return json.loads(answer["result"]["value"])

    def _serve(self, route: Route, request: Request) -> None:
        """A game's random play posts no scores, so only GET is let through."""
        with contextlib.suppress(Error):  # the tab has moved on
            try:
                if request.method != "GET":
                    raise PermissionError
                if request.url not in self._responses:
                    self._responses[request.url] = self._fetch(route, request)
            except (OSError, Error):
                return route.abort()
            route.fulfill(**self._responses[request.url])

    def _fetch(self, route: Route, request: Request) -> dict[str, Any]:
        if self._is_local and request.url.startswith(f"{LOCAL}/"):
            path = self._local_file(request)
            kind = (
                "text/javascript"
                if path.suffix in (".js", ".mjs")
                else mimetypes.guess_type(path)[0]
            )
            response: dict[str, Any] = {"body": path.read_bytes(), "content_type": kind}
        else:
            fetched = route.fetch()
            response = {
                "body": fetched.body(),
                "status": fetched.status,
                "headers": {
                    k: v for k, v in fetched.headers.items() if not k.startswith("content-")
                },
                "content_type": fetched.headers.get("content-type"),
            }
        _, site, name, *_ = urlsplit(request.url)
        is_own = site == urlsplit(self._url).netloc and not LIBRARY_NAMES.match(Path(name).name)
        body = response["body"]
        if request.resource_type in ("document", "script") and is_own and len(body) < LIBRARY_BYTES:
            self._sources[request.url] = body.decode(errors="replace")
            for pattern, code in PEEPHOLES.items():
                opened = functools.partial(self._with_peephole, code)
                response["body"] = re.sub(pattern, opened, response["body"])
        return response

    def _with_peephole(self, code: bytes, found: re.Match[bytes]) -> bytes:
        return found[0] + code % next(self._places)

    def _local_file(self, request: Request) -> Path:
        """As from a file, a page may show any picture or run any script, and read only its own."""
        folder = self._file.parent
        name = os.path.normpath(url2pathname(urlsplit(request.url).path))  # `..%2F` is `../` by now
        path = Path(name) if Path(name).is_file() else folder / name.lstrip("/\\")
        is_asset = request.resource_type in ("script", "stylesheet", "image", "font", "media")
        if not (is_asset or path.is_relative_to(folder)):
            raise PermissionError
        return path


def _decoded(png: bytes) -> np.ndarray:
    picture = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR)
    assert picture is not None
    return cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)
