// The time controls, and how far what is shown can be trusted.

import { h, patch } from "./dom.js";
import { param } from "./place.js";
import { clock, iso, relative, span, stamp } from "./words.js";

// The log has no heartbeat, so only a recent step shows that the services run.
const LIVE_MS = 30000;

const byId = (id) => document.getElementById(id);
export const slider = byId("slider");
const field = byId("at");
// While the user edits the field, it is not written over.
let editing = false;
for (const start of ["focus", "input"]) field.addEventListener(start, () => (editing = true));
export const stopEditing = () => (editing = false);
field.addEventListener("blur", stopEditing);

/** A time of day is on the date that a past view shows. */
export function typedTime(text, shownMs) {
  const dated = param("at") && shownMs && /^\d\d?:\d\d(:\d\d)?$/.test(text);
  return dated ? `${stamp(shownMs).slice(0, 10)} ${text.replace(/^\d:/, "0$&")}` : text;
}

function bounds({ keptFromMs, atMs }) {
  return [Math.min(Math.ceil((keptFromMs || atMs) / 1000) * 1000, atMs), atMs];
}

/** The time under the slider's thumb. Its far end is the present, which has none. */
export function sliderTime(progress) {
  const [firstMs, lastMs] = bounds(progress);
  const share = slider.value / slider.max;
  return share < 1 ? iso(firstMs + share * (lastMs - firstMs)) : undefined;
}

export function drawHeader(page) {
  const [kind, label, notice] = standing(page);
  patch(byId("pulse"), h(`span.state.${kind}`, label));
  patch(byId("notice"), notice && h("p.warning", notice));
  byId("now").textContent = page.simulation ? "End" : "Now";
  byId("now").setAttribute("aria-pressed", !param("at"));
  slider.disabled = !page.progress?.step;
  if (page.progress) drawClock(page);
}

function drawClock({ progress, atMs }) {
  const [firstMs, lastMs] = bounds(progress);
  const shownMs = param("at") ? atMs : lastMs;
  const text = shownMs ? stamp(shownMs) : param("at");
  byId("first").textContent = clock(firstMs, lastMs);
  byId("last").textContent = clock(lastMs, firstMs);
  if (!editing && field.value !== text) field.value = text;
  slider.setAttribute("aria-valuetext", text);
  // Rounding to seconds must not pull the thumb back from under the user.
  if (shownMs && (document.activeElement !== slider || sliderTime(progress) !== param("at"))) {
    slider.value = slider.max * (lastMs > firstMs ? (shownMs - firstMs) / (lastMs - firstMs) : 1);
  }
}

function standing({ progress, simulation, failure, slow, problem, atMs: shownMs, refused }) {
  const asOf = shownMs ? ` What you see is from ${stamp(shownMs)} UTC.` : "";
  const cause = failure?.replace(/\.$/, "");
  if (failure) return ["bad", "Disconnected", `Disconnected: ${cause}.${asOf} Trying again.`];
  if (slow) return ["backoff", "Stale", `The server is slow to answer.${asOf}`];
  if (!progress) return ["plain", "Connecting"];
  if (simulation) return ["plain", `Simulation of ${simulation}`];
  if (param("at")) return ["plain", refused ? "Nothing to show" : "Looking at the past"];
  if (problem) return ["backoff", "Stale", problem];
  const { stepMs, atMs } = progress;
  if (atMs - stepMs > LIVE_MS) return ["plain", `Idle or stopped for ${span(atMs - stepMs)}`];
  return ["running", `Live · last change ${relative(stepMs, atMs)}`];
}
