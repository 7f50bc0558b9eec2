// One gang: why it is where it is, what happens next, and all that has happened to it.

import { h } from "./dom.js";
import {
  empty,
  gangLink,
  holdersTable,
  more,
  section,
  shown,
  state,
  stats,
  table,
  unestimated,
} from "./parts.js";
import { countParam, here, param, to } from "./place.js";
import {
  amounts,
  clock,
  counted,
  iso,
  likely,
  refName,
  relative,
  sentence,
  spaced,
  span,
} from "./words.js";

export const title = "Gang";

export async function load(ask, estimates) {
  const [name, limit] = [param("name"), countParam("limit", 10)];
  if (!name) return { content: [h("div.title", h("h1", title)), chooser()] };
  const [why, history] = await Promise.all([
    ask("why", { gang: name, limit, estimates: estimates === "now" }),
    ask("history", { gang: name, limit: Math.min(limit * 3, 10000) }),
  ]);
  const { gang, atMs } = why;
  const list = (heading, some, draw) =>
    some.total > 0 && section(heading, shown(some), draw(some.items, atMs), more(some, limit));
  return {
    atMs,
    title: refName(gang.ref),
    wantsEstimates: isQueued(gang),
    content: [
      h("div.title", h("h1", refName(gang.ref)), state(gang.state)),
      explanation(why, estimates),
      figures(why),
      list("Ahead of it", why.ahead, aheadTable),
      list("Holding what it needs", why.holders, holdersTable),
      list("Attempts", why.attempts, attemptsTable),
      list("Pods", why.pods, (pods) => podsTable(pods, gang.ref)),
      list("History", history.events, eventsTable),
      !history.complete &&
        h("p.dim", "Its beginning is older than the history that the log keeps."),
    ],
  };
}

function chooser() {
  const overview = h("a", { href: to("overview") }, "overview");
  return h(
    "div.card",
    empty("Choose a gang", "Type its name or namespace/name, or pick one from the ", overview, "."),
    h(
      "form.chooser",
      h("input", { name: "name", "aria-label": "Name", required: true }),
      h("button", "Show"),
    ),
  );
}

// One that holds quota waits for its checks or for more pods, and has no estimate.
const isQueued = ({ reason, flavors }) => Boolean(reason) && !flavors?.length;
const mayFit = ({ reason }) => reason?.type !== "NeverFits";

function explanation({ gang, budgets, deadlines, claims, unpinned, atMs }, estimates) {
  const when = (ms) => [h("b", relative(ms, atMs)), ` (${clock(ms, atMs)})`];
  const line = (label, ...text) => [h("dt", label), h("dd", text)];
  const { estimate } = gang;
  const range = estimate && likely(estimate, atMs);
  const after = range ? `, and likely ${range}, ` : ", ";
  const start = estimate?.startMs ? [when(estimate.startMs), after] : "no estimate: ";
  return h(
    "div.card.why",
    h("p.eyebrow", gang.reason ? `Why it waits: ${spaced(gang.reason.type)}` : "Where it stands"),
    h("p.lead", sentence(gang.message)),
    h(
      "dl",
      isQueued(gang) && line("Start", estimate ? [start, estimate.basis] : unestimated(estimates)),
      claims.map((claim) => line("Claims", claim)),
      unpinned && line("Not pinned", unpinned),
      mayFit(gang) && gang.order && line("Order", gang.order.message),
      (budgets ?? []).map((budget) => line("Budget", budget.message.replace(/^Budget /, ""))),
      deadlines.map((due) => line("Deadline", when(due.atMs), `: ${due.message}`)),
    ),
  );
}

function figures({ gang, atMs }) {
  const queue = gang.clusterQueue;
  const link = queue ? h("a", { href: to("overview", { queue }) }, queue) : gang.localQueue || "–";
  const size = [counted(gang.pods, "pod"), ...gang.flavors].join(" · ");
  return stats(
    ["Queue", link, mayFit(gang) && gang.position && `position ${gang.position}`],
    [gang.flavors.length ? "Holds" : "Asks", amounts(gang.resources, true) || "–", size],
    ["Priority", gang.priority],
    ["Since", clock(gang.sinceMs, atMs), relative(gang.sinceMs, atMs)],
  );
}

function aheadTable(gangs, nowMs) {
  return table(gangs, [
    ["#", (gang) => gang.position, "tight"],
    ["Gang", (gang) => gangLink(gang.ref)],
    ["Asks", (gang) => amounts(gang.resources), "wide"],
    ["Priority", (gang) => gang.priority, "num"],
    ["Waited", (gang) => span(nowMs - gang.sinceMs), "num"],
  ]);
}

function attemptsTable(attempts, nowMs) {
  const after = (attempt, ms) => (ms ? span(ms - attempt.admittedMs) : "–");
  return table(attempts, [
    ["#", (attempt) => attempt.number, "tight"],
    ["Admitted", (attempt) => moment(attempt.admittedMs, nowMs), "tight"],
    ["Flavor", (attempt) => attempt.flavors.join(", ")],
    ["Ready after", (attempt) => after(attempt, attempt.readyMs), "num"],
    ["Lasted", (attempt) => after(attempt, attempt.endedMs ?? nowMs), "num"],
    ["End", (attempt) => sentence(attempt.end ?? "not ended"), "wide"],
  ]);
}

function podsTable(pods, { kind }) {
  return table(pods, [
    ["Pod", (pod) => pod.name],
    // A pod group's pod sets have only hashes.
    ...(kind === "PodGroup" ? [] : [["Pod set", (pod) => pod.podSet]]),
    ["State", (pod) => state(pod.state)],
    ["Node", (pod) => pod.node ?? "–"],
    ["Health", (pod) => (pod.ready ? "Ready" : (pod.cause ?? "–"))],
  ]);
}

function eventsTable(events, nowMs) {
  return table(events.toReversed(), [
    ["Time", (event) => moment(event.atMs, nowMs), "tight"],
    ["Attempt", (event) => event.attempt || "–", "tight"],
    ["What happened", (event) => sentence(event.message), "wide"],
  ]);
}

/** A link to the first whole second at which it had happened. */
function moment(ms, nowMs) {
  return h(
    "a",
    { href: here({ at: iso(ms + 999) }), title: "Go to this moment" },
    clock(ms, nowMs),
  );
}
