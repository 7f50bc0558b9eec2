// Draws the view that the URL names, and keeps it up to date.

import { Refusal, ask, get } from "./api.js";
import { h, patch, patchKeepingFocus } from "./dom.js";
import * as gang from "./gang.js";
import { drawHeader, slider, sliderTime, stopEditing, typedTime } from "./header.js";
import * as nodes from "./nodes.js";
import * as overview from "./overview.js";
import { empty } from "./parts.js";
import { currentView, here, param, to } from "./place.js";
import * as timeline from "./timeline.js";
import { pushEntry, restoreScroll } from "./travel.js";
import * as trends from "./trends.js";
import { iso, sentence } from "./words.js";

const VIEWS = { overview, timeline, gang, nodes, trends };
const POLL_MS = 2000;
// While the log stands still, only the durations on the page go out of date.
const REDRAW_MS = 10000;
const SLOW_MS = 8000;
// A forecast is costly, so none is asked for while the slider moves.
const SETTLE_MS = 200;
// With more, a forecast takes seconds, so it waits to be asked for.
const MAX_GANGS_TO_FORECAST = 2000;

const main = document.getElementById("view");
const page = { progress: null, simulation: undefined, atMs: undefined, failure: null };
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
let drawing = false;
let drawn = { url: null, atMs: -Infinity };
let forecast;

/** One at a time, and then again if the URL has moved on, so that a drag queues nothing up. */
async function draw(settled) {
  if (drawing) return;
  drawing = true;
  clearTimeout(forecast);
  const [url, view] = [location.href, VIEWS[currentView()]];
  const cheap = page.progress?.gangs <= MAX_GANGS_TO_FORECAST;
  const estimates = !(cheap || param("estimates")) ? "onRequest" : settled ? "now" : "soon";
  try {
    const found = await answer(view, estimates);
    if (url === location.href) fixMoment(found.atMs);
    show(view, found, url, estimates);
    drawn = { url, atMs: performance.now() };
    page.failure = null;
  } catch (error) {
    if (url !== drawn.url)
      patch(
        main,
        empty("This view could not be loaded", "It will appear when the server answers."),
      );
    drawn = { url: url === drawn.url ? url : null, atMs: -Infinity };
    page.failure = error.message;
  } finally {
    drawing = false;
  }
  drawHeader(page);
  if (url === location.href) main.setAttribute("aria-busy", false);
  else await draw(false);
}

/** Writes the moment that `90m` or a time of day came to, so that the link does not drift. */
function fixMoment(atMs) {
  if (!param("at") || !atMs || param("at") === iso(atMs)) return;
  history.replaceState(history.state, "", here({ at: iso(atMs) }));
  drawTabs();
}

async function answer(view, estimates) {
  const at = param("at");
  try {
    return await view.load((route, params) => ask(route, { ...params, at }), estimates);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    // Only a moment that the server has accepted can have something missing from it.
    const missing = error.status === 404;
    const title = missing ? "Not found" : "That cannot be shown";
    const ways = [
      at && h("a.button", { href: here({ at: undefined }) }, "Try the latest moment"),
      h("a.button", { href: missing ? to("overview") : "overview" }, "Go to the overview"),
    ];
    const card = h(
      "div.card.refusal",
      { role: "alert" },
      empty(title, sentence(error.message)),
      h("p.more", ways),
    );
    const atMs = (missing && at?.endsWith("Z") && Date.parse(at)) || undefined;
    return { content: [view.heading?.(), card], atMs, refused: !missing };
  }
}

function show(view, { content, atMs, title, wantsEstimates, refused }, url, estimates) {
  Object.assign(page, { atMs: url === location.href ? atMs : undefined, refused });
  if (view !== VIEWS[currentView()]) return;
  document.title = `${title ?? view.title} · Gangline`;
  (url === drawn.url ? patchKeepingFocus : patch)(main, content);
  if (url === location.href) restoreScroll();
  if (wantsEstimates && estimates === "soon") forecast = setTimeout(draw, SETTLE_MS, true);
}

function drawTabs() {
  const tab = ([name, view]) =>
    h("a", { href: to(name), "aria-current": name === currentView() && "page" }, view.title);
  patch(document.getElementById("tabs"), Object.entries(VIEWS).map(tab));
}

function arrive() {
  stopEditing();
  drawTabs();
  main.setAttribute("aria-busy", true);
  page.atMs = undefined;
  draw(false);
}

function go(url) {
  const subject = () => [currentView(), param("name"), param("page")].join();
  const before = subject();
  pushEntry(url);
  if (subject() !== before) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  arrive();
}

async function refresh() {
  const before = page.progress;
  const [about, progress] = await Promise.all([
    before && !page.failure ? page : get("about.json"),
    ask("progress"),
  ]);
  // After an outage, or with another beginning, even the past may be that of another log.
  page.outdated ||= before && (page.failure || before.keptFromMs !== progress.keptFromMs);
  const moved = before && before.step !== progress.step;
  // One that is seen only once may be a record that admission was about to take.
  const problem = (before ?? progress).problem && progress.problem;
  Object.assign(page, { progress, problem, simulation: about.simulation, failure: null });
  const live = !param("at") && !page.simulation;
  // A draw that is under way may have missed this step, so the debt is kept until one begins.
  page.outdated ||= live && (moved || (before && performance.now() - drawn.atMs > REDRAW_MS));
  if (!drawing && (page.outdated || drawn.atMs === -Infinity)) {
    page.outdated = false;
    drawHeader(page);
    await draw(drawn.url === location.href);
  }
}

async function follow() {
  for (; ; await sleep(POLL_MS)) {
    if (document.hidden && page.progress) continue;
    const patience = setTimeout(() => drawHeader({ ...page, slow: true }), SLOW_MS);
    await refresh().catch((error) => (page.failure = error.message));
    clearTimeout(patience);
    drawHeader(page);
  }
}

document.addEventListener("click", (event) => {
  const href = event.target.closest("a")?.getAttribute("href");
  if (!href || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  if (href === "#view") main.focus();
  else go(href);
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  const fields = Object.fromEntries(
    [...new FormData(form)].map(([name, text]) => [name, text.trim()]),
  );
  if (form.id === "time") fields.at = typedTime(fields.at, page.atMs);
  go(form.dataset.view ? to(form.dataset.view, fields) : here(fields));
  if (form.dataset.view) form.reset();
});

// One drag is one entry in the browser's history.
let dragging = false;
slider.addEventListener("input", () => {
  const url = here({ at: sliderTime(page.progress) });
  if (dragging) history.replaceState(history.state, "", url);
  else pushEntry(url);
  dragging = true;
  arrive();
});
for (const end of ["change", "pointerup"]) slider.addEventListener(end, () => (dragging = false));

document.getElementById("now").addEventListener("click", () => go(here({ at: undefined })));
addEventListener("popstate", arrive);
drawTabs();
follow();
