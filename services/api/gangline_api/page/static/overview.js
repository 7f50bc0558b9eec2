// Each queue's use against its quota, who waits and why, and who runs.

import { h } from "./dom.js";
import {
  empty,
  filters,
  gangLink,
  holdersTable,
  isFiltered,
  more,
  percent,
  section,
  shown,
  starts,
  table,
  warning,
} from "./parts.js";
import { countParam, here, param } from "./place.js";
import { amount, amounts, counted, isDevice, number, refName, sentence, span, unit } from "./words.js";

export const title = "Overview";
export const heading = () => h("div.title", h("h1", title), filters());

export async function load(ask, estimates) {
  const limit = countParam("limit", 25);
  const scope = { queue: param("queue"), namespace: param("namespace") };
  const status = await ask("status", { ...scope, limit, estimates: estimates === "now" });
  return {
    atMs: status.atMs,
    wantsEstimates: status.waiting.total > 0,
    content: [
      heading(),
      h("div.warnings", [...warnings(status)].map(warning)),
      queues(status.queues, limit),
      cohorts(status.cohorts, limit),
      waiting(status, limit, estimates),
      running(status, limit),
    ],
  };
}

function* warnings({ configuration, paused, refused, unqueued, setAside, unmatched }) {
  if (unmatched) yield sentence(unmatched);
  if (configuration?.observe) yield "Gangline only observes: another controller decides.";
  else if (paused) yield `${paused}.`;
  if (configuration?.ignored?.length) {
    yield `These settings are not honoured: ${configuration.ignored.join(", ")}`;
  }
  if (configuration?.unsupportedFrameworks?.length) {
    const kinds = configuration.unsupportedFrameworks.join(", ");
    yield `These kinds are not supported, and run outside any quota: ${kinds}`;
  }
  for (const each of refused.items) yield `${each.kind} ${each.name} was refused: ${each.problem}`;
  for (const { ref, cause } of unqueued?.items ?? []) {
    yield `${refName(ref)} names a queue and runs outside any quota: ${cause}.`;
  }
  for (const each of setAside) {
    yield `${counted(each.count, "record")} of ${each.topic} set aside: ${each.problem}`;
  }
}

function queues(some, limit) {
  const body = some.total
    ? h("div.queues", some.items.map(queueCard))
    : empty("There is no ClusterQueue yet", "Apply one with a ResourceFlavor and a LocalQueue.");
  return section("Queues", shown(some), body, more(some, limit));
}

function cohorts(some, limit) {
  const card = ({ name, parent, quotas }) =>
    h(
      "article.card.queue",
      h("div.spread", h("h3", name), h("span.dim", parent && `in cohort ${parent}`)),
      quotas.map(quotaMeter),
    );
  const body = [h("div.queues", some.items.map(card)), more(some, limit)];
  return some.total > 0 && section("Quota that cohorts own", shown(some), body);
}

function queueCard(queue) {
  const quotas = queue.quotas.toSorted((a, b) => isDevice(b.resource) - isDevice(a.resource));
  return h(
    "article.card.queue",
    h(
      "div.spread",
      h("h3", h("a", { href: here({ queue: queue.name }) }, queue.name)),
      h("span.dim", queue.cohort && `cohort ${queue.cohort}`),
    ),
    h("p.dim", `${number(queue.running)} running, ${number(queue.waiting)} waiting`),
    queue.problem && warning(`It ${queue.problem}.`),
    quotas.map(quotaMeter),
  );
}

function quotaMeter({ flavor, resource, used, nominal, borrowed, lent }) {
  const whole = Math.max(used, nominal);
  const of = (count) => amount(resource, count, whole);
  const part = (kind, count) =>
    count > 0 && h(`i.${kind}`, { style: `width:${percent(count, whole)}` });
  const note = (kind, text) => h("span.key", h(`i.${kind}`), text);
  const over = Math.max(0, used - nominal);
  return h(
    "div.quota",
    h(
      "div.spread",
      h(
        "span",
        h("b", of(used)),
        ` of ${of(nominal)} ${unit(resource, nominal)}`,
        h("span.dim", ` · ${flavor}`),
      ),
      over > 0 && note("borrowed", borrowed ? `borrows ${of(borrowed)}` : `${of(over)} over`),
      lent > 0 && note("lent", `lends ${of(lent)}`),
    ),
    h("div.meter", part("used", used - over), part("borrowed", over), part("lent", lent)),
  );
}

function waiting({ waiting: some, atMs }, limit, estimates) {
  if (!some.total) {
    const words = isFiltered() ? "No waiting gang matches the filters" : "Nothing waits";
    const advice = "A gang that cannot start at once is listed here, with its reason.";
    return section("Waiting", "", empty(words, advice));
  }
  const rows = table(some.items, [
    ["Queue", (gang) => gang.clusterQueue ?? gang.localQueue, "name"],
    ["#", (gang) => gang.position ?? "–", "num"],
    ["Gang", (gang) => gangLink(gang.ref)],
    ["Asks", (gang) => amounts(gang.resources, true), "tight"],
    ["Why it waits", (gang) => sentence(gang.message), "wide"],
    ["Waited", (gang) => span(atMs - gang.sinceMs), "num"],
    ["Est. start", (gang) => starts(gang, atMs, estimates), "num"],
  ]);
  return section("Waiting", `${shown(some)}, in each queue's order`, rows, more(some, limit));
}

function running({ running: some, waiting, atMs }, limit) {
  if (!some.total && isFiltered()) {
    return section("Running", "", empty("No running gang matches the filters"));
  }
  if (!some.total) {
    const advice = ["Submit a Job with the label ", h("code", "kueue.x-k8s.io/queue-name"), "."];
    return section("Running", "", empty("Nothing runs", !waiting.total && !param("at") && advice));
  }
  return section("Running", shown(some), holdersTable(some.items, atMs), more(some, limit));
}
