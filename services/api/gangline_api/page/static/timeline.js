// Gangs as bars over time, with each preemption joined to the gang that caused it.

import { h } from "./dom.js";
import {
  empty,
  filters,
  gangLink,
  more,
  percent,
  section,
  shown,
  state,
  table,
  tone,
} from "./parts.js";
import { countParam, here, param, to } from "./place.js";
import { clock, refName, sentence, spaced, span, stamp } from "./words.js";

export const title = "Timeline";

const WINDOWS = { "15m": "15m", "1h": "1h", "6h": "6h", "24h": "1d", "168h": "7d" };
const TICKS_S = [1, 5, 15, 60, 300, 900, 1800, 3600, 10800, 21600, 86400, 604800];
const MAX_TICKS = 9;
const LEGEND = ["Waiting", "Starting", "Running", "Stopping", "BackingOff", "Inactive"];

const since = () => param("since") ?? "6h";

export function heading() {
  const choice = ([value, label]) =>
    h("a", { href: here({ since: value }), "aria-current": value === since() && "true" }, label);
  const windows = h("nav.choices", { "aria-label": "Window" }, Object.entries(WINDOWS).map(choice));
  return h("div.title", h("h1", title), windows, filters());
}

export async function load(ask) {
  const limit = countParam("limit", 50);
  const scope = { queue: param("queue"), namespace: param("namespace") };
  const answer = await ask("timeline", { ...scope, since: since(), limit });
  const { bars, fromMs, toMs, unmatched } = answer;
  const advice = unmatched ?? "Choose a longer window, or move the time slider.";
  const body = bars.total
    ? chart(answer)
    : empty("No gang in this window", sentence(advice));
  const note = `${shown(bars)}, from ${clock(fromMs, toMs)} to ${clock(toMs, fromMs)}`;
  return {
    atMs: toMs,
    content: [
      heading(),
      section("Gangs", note, body, more(bars, limit)),
      preemptions(answer),
    ],
  };
}

function chart({ bars, fromMs, toMs }) {
  const x = (ms) => percent(ms - fromMs, toMs - fromMs);
  const marks = ticks(fromMs, toMs);
  const key = (name) => h("span.key", h(`i.span.${tone(name)}`), spaced(name));

  function stretch({ state: name, attempt, fromMs: start, toMs: end = toMs }) {
    const label = `${spaced(name)} for ${span(end - start)} from ${clock(start, toMs)}`;
    const text = attempt ? `${label}, attempt ${attempt}` : label;
    const style = `left:${x(start)};width:${percent(end - start, toMs - fromMs)}`;
    return h(`i.span.${tone(name)}`, { style, title: text, role: "img", "aria-label": text });
  }

  function cause({ atMs, by, byUid, message }) {
    const [href, style] = [to("gang", { name: byUid }), `left:${x(atMs)}`];
    return h("a.preempted", {
      href,
      style,
      title: message,
      "aria-label": `Preempted by ${refName(by)}`,
    });
  }

  const lane = (bar) =>
    h(
      "div.lane",
      gangLink(bar.ref, bar.uid),
      h("div.track", bar.spans.map(stretch), bar.preemptions.map(cause)),
      state(bar.outcome ?? bar.spans.at(-1)?.state ?? "Waiting"),
    );

  const rowOf = new Map(bars.items.map((bar, row) => [bar.uid, row]));
  const y = (uid) => percent(rowOf.get(uid) + 0.5, bars.items.length);
  const links = bars.items.flatMap((bar) =>
    bar.preemptions
      .filter(({ byUid }) => rowOf.has(byUid))
      .map(({ atMs, byUid }) => [
        h("line.cause", { x1: x(atMs), x2: x(atMs), y1: y(bar.uid), y2: y(byUid) }),
        h("circle.cause", { cx: x(atMs), cy: y(byUid), r: 4 }),
      ]),
  );
  const grid = marks.map(({ ms }) => h("line", { x1: x(ms), x2: x(ms), y1: 0, y2: "100%" }));
  return h(
    "div.card.chart",
    h(
      "div.legend",
      LEGEND.map(key),
      h("span.key", h("i.preempted"), "Preempted"),
      h("span.key", h("i.preemptor"), "By this gang"),
    ),
    h(
      "div.axis",
      marks.map(({ ms, label }) => h("span", { style: `left:${x(ms)}` }, label)),
    ),
    h(
      "div.lanes",
      h("svg.grid", { "aria-hidden": "true" }, grid),
      bars.items.map(lane),
      h("svg.links", { "aria-hidden": "true" }, links),
    ),
  );
}

function ticks(fromMs, toMs) {
  const leastS = (toMs - fromMs) / 1000 / MAX_TICKS;
  const stepS = TICKS_S.find((size) => size >= leastS) ?? Math.ceil(leastS / 86400) * 86400;
  const [start, end] = stepS >= 86400 ? [5, 10] : [11, stepS >= 60 ? 16 : 19];
  const stepMs = stepS * 1000;
  const marks = [];
  for (let ms = Math.ceil(fromMs / stepMs) * stepMs; ms <= toMs; ms += stepMs) {
    marks.push({ ms, label: stamp(ms).slice(start, end) });
  }
  return marks;
}

function preemptions({ bars, toMs }) {
  const all = bars.items.flatMap((bar) => bar.preemptions.map((each) => ({ ...each, bar })));
  if (!all.length) return null;
  const rows = table(
    all.toSorted((a, b) => b.atMs - a.atMs),
    [
      ["Time", (each) => clock(each.atMs, toMs), "tight"],
      ["Gang", (each) => gangLink(each.bar.ref, each.bar.uid)],
      ["Preempted by", (each) => gangLink(each.by, each.byUid)],
      ["Why", (each) => sentence(each.message), "wide"],
    ],
  );
  return section("Preemptions", "of the gangs above", rows);
}
