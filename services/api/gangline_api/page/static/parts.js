// What several views are made of.

import { h } from "./dom.js";
import { here, param, to } from "./place.js";
import { amounts, likely, number, refName, relative, spaced, span } from "./words.js";

const TAIL = 10;
// Each has a colour, and a shape or pattern of its own.
const TONES = {
  waiting: ["Waiting", "Gated", "Unscheduled", "Occupied"],
  starting: ["Reserved", "Admitted", "Starting", "Recovering"],
  running: ["Running", "Bound", "Allocated"],
  backoff: ["BackingOff"],
  inactive: ["Inactive"],
  stopping: ["Stopping", "Draining", "Ending", "Terminating"],
  done: ["Succeeded"],
  bad: ["Failed", "NotReady", "Cordoned", "Unavailable"],
};

export const tone = (name) =>
  Object.keys(TONES).find((key) => TONES[key].includes(name)) ?? "plain";
export const state = (name) => h(`span.state.${tone(name)}`, spaced(name));
export const percent = (part, whole) => `${whole ? (100 * part) / whole : 0}%`;
export const warning = (text) => h("p.warning", text);
export const empty = (title, ...advice) => h("div.empty", h("strong", title), h("p", advice));

/** Where room is short it loses its middle, since long names mostly differ at their ends. */
export function elided(prefix, name) {
  const cut = Math.max(0, name.length - TAIL);
  const head = h("span", h("span.dim", prefix), name.slice(0, cut));
  return h("span.elided", head, h("span", name.slice(cut)));
}

/** Given a uid, it is that very gang and not a later one of its name. */
export function gangLink(ref, uid) {
  const name = refName(ref);
  return h(
    "a.gang",
    { href: to("gang", { name: uid ?? name }), title: name, "aria-label": name },
    elided(name.slice(0, -ref.name.length), ref.name),
  );
}

export function section(title, note, ...body) {
  return h("section", h("div.heading", h("h2", title), h("span.dim", note)), body);
}

export function shown({ items, total }) {
  return items.length < total ? `${number(items.length)} of ${number(total)}` : number(total);
}

export function more({ items, total }, limit) {
  if (items.length >= total) return null;
  return h("p.more", h("a.button", { href: here({ limit: limit * 4 }) }, "Show more"));
}

/** A column is [heading, cell of a row, class]. */
export function table(rows, columns) {
  const cell = (tag, kind, ...content) => h(kind ? `${tag}.${kind}` : tag, ...content);
  const heads = columns.map(([title, , kind]) => cell("th", kind, { scope: "col" }, title));
  const line = (row) =>
    h(
      "tr",
      columns.map(([title, of, kind]) => cell("td", kind, { "data-title": title }, [of(row)])),
    );
  return h("div.card.scrolls", h("table", h("thead", h("tr", heads)), h("tbody", rows.map(line))));
}

export function stats(...figures) {
  const figure = ([label, value, note]) => h("div", h("dt", label), h("dd", h("b", value), note));
  return h("dl.card.stats", figures.filter(Boolean).map(figure));
}

export const isFiltered = () => Boolean(param("queue") || param("namespace"));

export function filters() {
  const field = (name, label) =>
    h("label", label, h("input", { name, value: param(name), placeholder: "All", size: 12 }));
  const everything = here({ queue: undefined, namespace: undefined });
  return h(
    "form.filters",
    field("queue", "Queue"),
    field("namespace", "Namespace"),
    h("button", "Filter"),
    isFiltered() && h("a", { href: everything }, "Clear"),
  );
}

/** In place of an estimate that has not been made. */
export function unestimated(estimates) {
  if (estimates !== "onRequest") return h("span.dim", "…");
  const title = "With this many gangs, it takes some seconds";
  return h("a", { href: here({ estimates: "yes" }), title }, "Estimate");
}

export function starts({ estimate }, nowMs, estimates) {
  if (!estimate) return unestimated(estimates);
  if (estimate.startMs === undefined)
    return h("span.dim", { title: estimate.basis }, "no estimate");
  const text = likely(estimate, nowMs) ?? relative(estimate.startMs, nowMs);
  return h("span", { title: estimate.basis }, text);
}

export function holdersTable(gangs, nowMs) {
  return table(gangs, [
    ["Gang", (gang) => gangLink(gang.ref)],
    ["Queue", (gang) => gang.clusterQueue ?? gang.localQueue, "name"],
    ["State", (gang) => state(gang.state)],
    ["Holds", (gang) => amounts(gang.resources, true), "tight"],
    ["Flavor", (gang) => gang.flavors.join(", ")],
    ["Pods", (gang) => number(gang.pods), "num"],
    ["Attempt", (gang) => gang.attempt, "num"],
    ["For", (gang) => span(nowMs - gang.sinceMs), "num"],
  ]);
}
