// Whether waits are getting worse: charts of the last day, week or month, and each queue's figures.

import { h } from "./dom.js";
import { empty, more, percent, section, shown, stats, table } from "./parts.js";
import { countParam, here, param } from "./place.js";
import { number, spaced, span, stamp } from "./words.js";

export const title = "Trends";

const PERIODS = ["day", "week", "month"];
const LABELS = 7;
const DAY_MS = 86400000;
// The styles tell this many series apart.
const MAX_SERIES = 5;
const SPANS_S = [2, 10, 30, 60, 120, 600, 1200, 3600, 7200, 14400, 43200, 86400];

const wait = (ms) => (ms === undefined ? "–" : span(ms));
const mean = (value) => number(Math.round(value * 10) / 10);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const all = (counts) => sum(Object.values(counts));

export async function load(ask) {
  const limit = countParam("limit", 50);
  const trends = await ask("trends", { period: param("period"), queue: param("queue"), limit });
  const { overall, period } = trends;
  const body = trends.queues.length
    ? [summary(overall, period), charts(trends), !overall.clusterQueue && queues(trends, limit)]
    : h("div.card", empty("Nothing to show", `Nothing waited or ran in the last ${period}.`));
  return { atMs: trends.atMs, content: [heading(), body] };
}

export function heading() {
  const chosen = param("period") ?? "day";
  const link = (period) =>
    h(
      "a.button",
      { href: here({ period }), "aria-current": period === chosen && "true" },
      `Last ${period}`,
    );
  const everything = param("queue") && h("a", { href: here({ queue: undefined }) }, "All queues");
  return h(
    "div.trends-heading",
    h("h1", `Trends of ${param("queue") ?? "all queues"}`),
    h("nav", { "aria-label": "Period" }, everything, PERIODS.map(link)),
  );
}

function summary({ total, previous }, period) {
  const figure = (label, of) => [
    label,
    of(total),
    previous && h("span.dim", ` the ${period} before: ${of(previous)}`),
  ];
  return stats(
    figure("Median wait", (each) => wait(each.waitMedianMs)),
    figure("95th percentile wait", (each) => wait(each.waitP95Ms)),
    figure("Starts", (each) => number(each.starts)),
    figure("Evictions", (each) => number(all(each.evictions))),
  );
}

function charts(trends) {
  const { total } = trends.overall;
  const waits = [
    ["95th percentile", (point) => point.waitP95Ms],
    ["Median", (point) => point.waitMedianMs],
  ];
  const counts = { write: number, round: roundCount };
  const means = { write: mean, round: roundCount };
  return h(
    "div.trends",
    chart(trends, "Wait before a start", waits, { write: wait, round: roundSpan, overlaid: true }),
    chart(trends, "Gangs waiting, on average", [["Waiting", (point) => point.waiting]], means),
    chart(trends, "Starts", [["Starts", (point) => point.starts]], counts),
    chart(trends, "Evictions", seriesOf(total, "evictions", spaced), counts),
    chart(trends, "GPUs held, on average", seriesOf(total, "gpus", String), means),
  );
}

/** One for each name in a field, the largest first, with the smallest together if they are many. */
function seriesOf(total, field, label) {
  const names = Object.keys(total[field]).sort((a, b) => total[field][b] - total[field][a]);
  const rest = names.length > MAX_SERIES ? names.splice(MAX_SERIES - 1) : [];
  const of = (some) => (point) => sum(some.map((name) => point[field][name] ?? 0));
  const series = names.map((name) => [label(name), of([name])]);
  return rest.length ? [...series, ["Others", of(rest)]] : series;
}

/** The top of a scale, whose half is a round number too. */
function roundCount(most) {
  const size = 10 ** Math.floor(Math.log10(Math.max(1, most)));
  return [2, 4, 6, 8, 10].find((each) => each * size >= most) * size;
}

function roundSpan(mostMs) {
  const seconds = SPANS_S.find((each) => each * 1000 >= mostMs);
  return 1000 * (seconds ?? 86400 * roundCount(mostMs / 86400000));
}

/** A column for each point. Its series are stacked, or `overlaid` from the same base. */
function chart({ overall, sinceMs, pointMs }, name, series, { write, round, overlaid }) {
  const values = (point) => series.map(([, of]) => of(point) ?? 0);
  const height = (point) => (overlaid ? Math.max(...values(point)) : sum(values(point)));
  const top = round(Math.max(...overall.points.map(height)));
  const slot = (point) => Math.floor((point.sinceMs - sinceMs) / pointMs);
  const slots = slot(overall.points.at(-1)) + 1;

  function column(point) {
    const figures = series.map(([label, of]) => `${label} ${write(of(point))}`);
    const text = `From ${stamp(point.sinceMs).slice(0, 16)}: ${figures.join(", ") || "none"}`;
    const bar = (value, index, each) => {
      const base = overlaid ? 0 : sum(each.slice(0, index));
      const style = `bottom: ${percent(base, top)}; height: ${percent(value, top)}`;
      return value > 0 && h(`i.series-${index}`, { style });
    };
    const style = `grid-column: ${slot(point) + 1}`;
    return h("div", { style, role: "img", title: text }, values(point).map(bar));
  }

  const keys = series.map(([label], index) => h("span.key", h(`i.series-${index}`), label));
  return h(
    "figure.card.chart",
    { "aria-label": name },
    h("figcaption", h("h2", name), h("div.legend", keys.length ? keys : h("span.key", "None"))),
    h(
      "div.plot",
      h("div.scale", [top, top / 2, 0].map((value) => h("span", write(value)))),
      h("div.trend-columns", { style: `--slots: ${slots}` }, overall.points.map(column)),
      h("div.trend-ticks", ticks(sinceMs, pointMs, slots)),
    ),
  );
}

/** A date stands at its midnight. A tick too near the right edge has no label. */
function ticks(sinceMs, pointMs, slots) {
  const [every, dated] = [Math.ceil(slots / LABELS), pointMs > 3600000];
  const first = dated ? (Math.ceil(sinceMs / DAY_MS) * DAY_MS - sinceMs) / pointMs : 0;
  return Array.from({ length: Math.ceil((slots - first) / every) }, (_, index) => {
    const slot = first + index * every;
    const time = stamp(sinceMs + slot * pointMs);
    const style = `left: ${percent(slot, slots)}`;
    const label = dated ? time.slice(5, 10) : time.slice(11, 16);
    return h("span", { style }, slot + every <= slots + 1 ? label : "\u00a0");
  });
}

function queues({ queues: items, queueCount: total, period, overall }, limit) {
  const link = ({ clusterQueue: queue }) => h("a", { href: here({ queue }) }, queue);
  const before = [`95th, the ${period} before`, (each) => wait(each.previous.waitP95Ms), "num"];
  const gpus = (name) => [name, (each) => mean(each.total.gpus[name] ?? 0), "num"];
  const columns = [
    ["Queue", link, "name"],
    ["Median wait", (each) => wait(each.total.waitMedianMs), "num"],
    ["95th percentile", (each) => wait(each.total.waitP95Ms), "num"],
    ...(overall.previous ? [before] : []),
    ["Waiting", (each) => mean(each.total.waiting), "num"],
    ["Starts", (each) => number(each.total.starts), "num"],
    ["Evictions", (each) => number(all(each.total.evictions)), "num"],
    ...Object.keys(overall.total.gpus).map(gpus),
  ];
  const list = { items, total };
  return section("Queues", shown(list), table(items, columns), more(list, limit));
}
