// Runs before a page's own scripts. It gives the page a virtual clock, keys and seeded chance.
(setup) => {
  if (window !== top) return;
  const FRAME_MS = 1000 / 60, REPEAT_MS = [250, 33], LOADING_MS = 5000, BUSY_FRAMES = 30;
  const EPOCH = (1700049600 + (setup.seed % 10000) * 86400) * 1000;
  const real = { setTimeout: setTimeout.bind(window), Date, fetch: fetch.bind(window), eval };

  // Chance: the generator sfc32.
  let [a, b, c, d] = [0x9e3779b9, 0x243f6a88, setup.seed, 1];
  const next = () => {
    const t = (((a + b) | 0) + d) | 0;
    [a, b, c, d] = [b ^ (b >>> 9), (c + (c << 3)) | 0, (((c << 21) | (c >>> 11)) + t) | 0, d + 1];
    return t >>> 0;
  };
  for (let i = 0; i < 20; i++) next();
  Math.random = () => next() / 2 ** 32;
  crypto.getRandomValues = (array) => {
    const bytes = new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
    bytes.forEach((_, i) => (bytes[i] = next()));
    return array;
  };

  // Time.
  let now = 0, lastId = 0, reads = 0, frames = new Map();
  const timers = new Map();
  const clock = () => (now += ++reads > 1e5 ? 1 : 0); // a page that spins must see time pass
  const schedule = (repeats) => (callback, delay, ...values) => {
    const run = typeof callback === "function" ? () => callback.apply(window, values)
      : () => (0, real.eval)(String(callback ?? ""));
    const period = Math.max(Number(delay) || 0, 4); // as browsers limit nested timers
    timers.set(++lastId, { run, due: now + period, period: repeats && period });
    return lastId;
  };
  window.setTimeout = window.requestIdleCallback = schedule(false);
  window.setInterval = schedule(true);
  window.clearTimeout = window.clearInterval = (id) => void timers.delete(Number(id));
  window.requestAnimationFrame = window.webkitRequestAnimationFrame = (callback) => (
    frames.set(++lastId, callback), lastId
  );
  window.cancelAnimationFrame = window.webkitCancelAnimationFrame = (id) => void frames.delete(id);
  performance.now = clock;
  Object.defineProperty(Event.prototype, "timeStamp", { get: clock });
  const date = () => Math.floor(EPOCH + clock());
  window.Date = new Proxy(Date, {
    construct: (target, values, made) =>
      Reflect.construct(target, values.length ? values : [date()], made),
    apply: () => new real.Date(date()).toString(),
    get: (target, name) => (name === "now" ? date : target[name]),
  });

  // Loading takes real time, so the virtual clock stands still until it is done.
  const loading = new Set();
  const track = (promise) => {
    const late = new Promise((resolve) => real.setTimeout(resolve, LOADING_MS));
    const done = Promise.race([promise, late]).catch(() => {}).then(() => loading.delete(done));
    loading.add(done);
    return promise;
  };
  const until = (target, ...names) =>
    track(new Promise((done) => names.forEach((name) => target.addEventListener(name, done))));
  const around = (owner, name, wrap) => {
    const inner = owner[name];
    owner[name] = function (...values) { return wrap.call(this, inner.bind(this ?? owner), values); };
  };
  for (const [owner, ...names] of [
    [window, "fetch", "createImageBitmap"],
    [Response.prototype, "json", "text", "blob", "arrayBuffer"],
    [BaseAudioContext.prototype, "decodeAudioData"],
    [FontFace.prototype, "load"],
  ]) names.forEach((name) => around(owner, name, (inner, values) => track(inner(...values))));
  around(XMLHttpRequest.prototype, "send", function (inner, values) {
    until(this, "loadend");
    return inner(...values);
  });
  const source = Object.getOwnPropertyDescriptor(HTMLImageElement.prototype, "src");
  Object.defineProperty(HTMLImageElement.prototype, "src", {
    ...source,
    set(value) {
      source.set.call(this, value);
      if (value && (!this.complete || this.onload)) until(this, "load", "error");
    },
  });
  const heard = new Set(); // a game may make a new `Audio` for each shot
  window.Audio = new Proxy(Audio, {
    construct(target, [url]) {
      const audio = url ? new target(url) : new target();
      if (url && !heard.has(url)) until(audio, "canplaythrough", "error");
      heard.add(url);
      return audio;
    },
  });
  HTMLMediaElement.prototype.play = async () => {};
  const channel = new MessageChannel();
  const settle = async () => {
    do {
      await Promise.all(loading);
      // A new task, so that the promises which the page waits for have run.
      await new Promise((done) => { channel.port1.onmessage = done; channel.port2.postMessage(0); });
    } while (loading.size);
  };
  around(HTMLCanvasElement.prototype, "getContext", (inner, [kind, options]) =>
    inner(kind, { ...options, preserveDrawingBuffer: true, willReadFrequently: true }));

  // Expressions see the globals, and the variables around each place that calls `see`.
  const scopes = new Map([[0, real.eval]]), worked = new Map();
  const value = (code) => {
    // `this.lives <= 0` has a value wherever `this` has one, so the properties must be there too.
    const needed = (code.match(/\bthis\.[\w$]+/g) ?? []).map((path) => `${path} !== undefined`);
    const guarded = `${["true", ...needed].join(" && ")} ? (${code}) : undefined`;
    let failure, isUndefined = false;
    for (const place of [worked.get(code), ...scopes.keys()]) {
      try {
        if (place === undefined) continue;
        const found = scopes.get(place)(guarded);
        // An element's id is a global too, and `this` may be anything.
        if (found !== undefined && !(found instanceof Element)) return worked.set(code, place), found;
        isUndefined = true;
      } catch (error) {
        if (!failure || failure instanceof ReferenceError) failure = error;
      }
    }
    if (!isUndefined) throw failure;
  };
  const state = { score: 0, over: false, exited: false, problem: "", isWrong: false };
  let watching = false, firstScore = 0, canFall = setup.canFall, busyFrames = 0, lastError = "";
  const look = () => {
    if (watching && state.over) return;
    const before = state.score;
    Object.assign(state, { problem: "", isWrong: false, over: state.exited });
    const read = (setting, take) => {
      try {
        take(setup[setting]);
      } catch (error) {
        const why = typeof error === "string" ? error : `it raised ${error}`;
        state.problem = `game.${setting} is '${setup[setting]}', and ${why}`;
      }
    };
    if (setup.over) read("over", (code) => {
      // A misspelt property is no error in JavaScript, and would never end an episode.
      for (const path of watching ? [] : setup.unknownPaths)
        if (value(path) === undefined) throw `${path} is undefined`;
      state.over ||= Boolean(value(code));
    });
    read("score", (code) => {
      const score = value(code);
      state.isWrong = !["number", "boolean"].includes(typeof score) || !isFinite(score);
      if (state.isWrong) {
        const shown = typeof score === "string" ? JSON.stringify(score) : String(score);
        throw `that should be a number, but is ${shown.slice(0, 60)}`;
      }
      state.score = Number(score);
    });
    if (!watching || state.score >= before) return;
    canFall ||= state.score !== firstScore;
    if (!canFall) Object.assign(state, { score: before, over: true }); // it has started over
  };
  window.alert = look; // many games say "Game over" so, and then start again
  window.confirm = () => (look(), true);
  window.prompt = (_, usual = "") => (look(), usual);
  navigation.addEventListener("navigate", (event) => {
    if (event.destination.sameDocument) return;
    event.preventDefault();
    state.exited = true;
    look();
  });
  addEventListener("error", (event) => (lastError = event.error?.stack ?? event.message));

  // Keys, which repeat as a keyboard's do.
  const canvases = () =>
    [...document.querySelectorAll("canvas")]
      .map((canvas) => ({ canvas, box: canvas.getBoundingClientRect() }))
      .filter(({ canvas, box }) => box.width * box.height * canvas.width * canvas.height > 0);
  const largest = (all) =>
    all.toSorted((x, y) => y.box.width * y.box.height - x.box.width * x.box.height)[0];
  const held = new Map();
  const send = (type, [, key, code, number], repeat = false) => {
    const focused = document.activeElement === document.body ? null : document.activeElement;
    const target = focused ?? largest(canvases())?.canvas ?? document.body;
    const keyCode = type === "keypress" && key.length === 1 ? key.charCodeAt(0) : number;
    const [shiftKey, ctrlKey, altKey] = ["shift", "ctrl", "alt"].map((name) => held.has(name));
    target.dispatchEvent(new KeyboardEvent(type, {
      key, code, keyCode, which: keyCode, charCode: type === "keypress" ? keyCode : 0, repeat,
      shiftKey, ctrlKey, altKey, bubbles: true, cancelable: true, composed: true, view: window,
    }));
    if (type === "keydown" && (key.length === 1 || key === "Enter"))
      send("keypress", [, key, code, number], repeat);
  };
  const hold = (names) => {
    for (const name of [...held.keys()].filter((name) => !names.includes(name))) {
      held.delete(name);
      send("keyup", setup.keys[name]);
    }
    for (const name of names.filter((name) => !held.has(name))) {
      if (!setup.keys[name]) { click(name); continue; }
      held.set(name, now + REPEAT_MS[0]);
      send("keydown", setup.keys[name]);
    }
  };
  const click = (name) => {
    const [, x, y] = name.match(/@(\d+)x(\d+)/) ?? [];
    const buttons = [...document.querySelectorAll("button, input, a, [onclick], [id], [class]")];
    const button = x ? null : buttons.find((each) =>
      each.checkVisibility() && /^\W*(start|play|begin|new game)\b.{0,12}$/i.test(
        (each.value || each.textContent).toString().trim()) && !each.querySelector("button, a"));
    const box = (button ?? largest(canvases())?.canvas ?? document.body).getBoundingClientRect();
    const clientX = box.left + Number(x ?? box.width / 2);
    const clientY = box.top + Number(y ?? box.height / 2);
    const target = button ?? document.elementFromPoint(clientX, clientY) ?? document.body;
    for (const type of ["pointerdown", "mousedown", "pointerup", "mouseup", "click"])
      target.dispatchEvent(new PointerEvent(type, {
        clientX, clientY, bubbles: true, cancelable: true, view: window, isPrimary: true,
      }));
  };

  const frame = async () => {
    const end = now + FRAME_MS;
    reads = 0;
    for (const [name, due] of held) {
      if (due > now) continue;
      held.set(name, due + REPEAT_MS[1]);
      send("keydown", setup.keys[name], true);
    }
    for (;;) {
      let first;
      for (const entry of timers)
        if (entry[1].due <= end + 1e-6 && !(first?.[1].due <= entry[1].due)) first = entry;
      if (!first || (watching && state.over)) break;
      const [id, timer] = first;
      now = Math.max(now, timer.due);
      if (timer.period) timer.due = now + timer.period;
      else timers.delete(id);
      timer.run();
      await settle();
      look();
    }
    now = Math.max(now, end);
    for (const id of [...frames.keys()]) {
      const callback = frames.get(id);
      frames.delete(id);
      callback?.(now);
    }
    await settle();
    // A loop that ran from the start has stopped, as a script would exit.
    if (frames.size || timers.size) busyFrames += busyFrames >= 0;
    else if (watching && busyFrames >= BUSY_FRAMES) state.exited = true;
    else if (watching) busyFrames = -1;
    look();
  };

  // The largest canvas, with those that lie over or under it. Without one, a screenshot is taken.
  const films = [0, 1].map(() => document.createElement("canvas"));
  const photograph = (isSmall) => {
    const all = canvases(), main = largest(all);
    if (!main) return null;
    let { width, height } = main.box;
    while (isSmall && Math.min(width, height) >= 2 * setup.leastSide)
      [width, height] = [width / 2, height / 2];
    const film = films[+isSmall], size = [width, height].map((side) => Math.max(1, side | 0));
    if (film.width !== size[0] || film.height !== size[1]) [film.width, film.height] = size;
    const pen = film.getContext("2d"), scale = width / main.box.width;
    const behind = [];
    for (let each = main.canvas; each; each = each.parentElement)
      behind.unshift(getComputedStyle(each).backgroundColor);
    for (pen.fillStyle of ["white", ...behind]) pen.fillRect(0, 0, width, height);
    pen.imageSmoothingQuality = "medium";
    const depth = ({ canvas }) => Number(getComputedStyle(canvas).zIndex) || 0;
    for (const { canvas, box } of all.toSorted((x, y) => depth(x) - depth(y))) {
      const place = [box.left - main.box.left, box.top - main.box.top, box.width, box.height];
      pen.drawImage(canvas, ...place.map((length) => length * scale));
    }
    return film.toDataURL("image/png").split(",")[1];
  };

  const walk = (found, name, item, depth) => {
    if (["number", "boolean", "string"].includes(typeof item)) {
      if (typeof item !== "number" || isFinite(item)) found[name] = item;
    } else if (Array.isArray(item)) found[`${name}.length`] = item.length;
    else if (depth && Object.prototype.toString.call(item) === "[object Object]")
      for (const key of Object.keys(item).slice(0, 200).filter((key) => /^[a-z$]\w*$/i.test(key)))
        walk(found, `${name}.${key}`, item[key], depth - 1);
  };

  window.__pixelpg = {
    see(place, scope) {
      scopes.set(place, scope);
      return [];
    },
    async play(keys, count, watches) {
      if (watches && !watching) {
        firstScore = state.score;
        // Nobody sees the tab, and painting it would cost more than the game does.
        for (const { canvas } of canvases()) canvas.style.visibility = "hidden";
      }
      watching = watches;
      let crash = "";
      try {
        await settle();
        hold(keys);
        for (let i = 0; i < count && !state.exited && !(watching && state.over); i++) await frame();
      } catch (error) {
        look(); // some games throw as they end
        if (!(watching && state.over)) crash = String(error?.stack ?? error);
      }
      // An error outside the loop is often harmless, unless the loop never began.
      if (!frames.size && !timers.size && !busyFrames && !watching) crash ||= lastError;
      const pictures = [photograph(true), setup.film ? photograph(false) : null];
      return JSON.stringify({ ...state, seconds: now / 1000, crash, pictures });
    },
    describe(names) {
      const found = {};
      for (const [place, scope] of scopes)
        for (const name of place ? ["this", ...names] : names) {
          if (place && name !== "this" && scopes.size > 50) break;
          try {
            walk(found, name, scope(name), name === "this" ? 1 : 2);
          } catch {} // it isn't in reach
        }
      for (const { id, textContent, childElementCount } of document.querySelectorAll("[id]")) {
        const digits = /^[\w-]+$/.test(id) && !childElementCount && textContent.match(/-?\d+/);
        const code = `+document.getElementById("${id}").textContent.match(/-?\\d+/)`;
        if (digits && textContent.length < 40) found[code] = Number(digits[0]);
      }
      return JSON.stringify(found);
    },
  };
}
