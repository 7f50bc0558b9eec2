// The time controls, and how far what is shown can be trusted.

import { h, patch } from "./dom.js";
import { param } from "./place.js";
import { clock, counted, iso, relative, stamp } from "./words.js";

// A few unread records are only those that admission is about to take.
const BEHIND_MS = 10000;

const byId = (id) => document.getElementById(id);
export const slider = byId("slider");

function bounds({ keptFromMs, nowMs }) {
  return [Math.min(Math.ceil((keptFromMs || nowMs) / 1000) * 1000, nowMs), nowMs];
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
  byId("last").textContent = clock(lastMs, lastMs);
  if (document.activeElement !== byId("at")) byId("at").value = text;
  slider.setAttribute("aria-valuetext", text);
  // Rounding to seconds must not pull the thumb back from under the user.
  if (shownMs && (document.activeElement !== slider || sliderTime(progress) !== param("at"))) {
    slider.value = slider.max * (lastMs > firstMs ? (shownMs - firstMs) / (lastMs - firstMs) : 1);
  }
}

function standing({ progress, simulation, failure, slow, stalled }) {
  const asOf = progress ? ` What you see is from ${stamp(progress.nowMs)} UTC.` : "";
  if (failure) return ["bad", "Disconnected", `Disconnected: ${failure}.${asOf} Trying again.`];
  if (slow) return ["backoff", "Stale", `The server is slow to answer.${asOf}`];
  if (!progress) return ["plain", "Connecting"];
  if (simulation) return ["plain", `Simulation of ${simulation}`];
  if (param("at")) return ["plain", "Looking at the past"];
  const { step, stepMs, nowMs, unlisted, unread } = progress;
  const stale = (why) => ["backoff", "Stale", why];
  if (!step)
    return stale("Admission has decided nothing yet. Is “gangline run” or its pod running?");
  if (unlisted.length)
    return stale(`Nothing is decided until the watcher has listed ${unlisted.join(", ")}.`);
  if (stalled && nowMs - stepMs > BEHIND_MS) {
    return stale(
      `Stale: admission has ${counted(unread, "record")} to read, and last decided at ${clock(stepMs, nowMs)}.`,
    );
  }
  return ["running", `Live · last change ${relative(stepMs, nowMs)}`];
}
