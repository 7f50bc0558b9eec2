// One pool's partitions, who waits for it, and the starts that got no machine.

import { h } from "./dom.js";
import { gangLink, more, percent, section, shown, table, warning } from "./parts.js";
import { clock, counted, number, sentence } from "./words.js";

export function poolSection(pool, limit) {
  const partition = ({ name, machineType, used, size }) =>
    h(
      "article.card.queue",
      h("div.spread", h("h3", name), h("span.dim", machineType)),
      h(
        "div.quota",
        h("span", h("b", number(used)), ` of ${counted(size, "machine")}`),
        h("div.meter", h("i.used", { style: `width:${percent(used, Math.max(used, size))}` })),
      ),
    );
  const list = (heading, key, columns) => {
    const some = { items: pool[key], total: pool.totals[key] };
    const body = [table(some.items, columns), more(some, limit)];
    return some.items.length > 0 && section(heading, shown(some), body);
  };
  const scores = (request) =>
    Object.entries(request.scores)
      .map((each) => each.join(" "))
      .join(", ");
  return [
    section(
      `Pool ${pool.name}`,
      counted(pool.totals.machines, "machine"),
      pool.problem && warning(pool.problem),
      h("div.queues", pool.partitions.map(partition)),
    ),
    list(`Waiting for pool ${pool.name}`, "requests", [
      ["Gang", (request) => gangLink(request.gang.ref)],
      ["Machine type", (request) => request.machineType, "tight"],
      ["Priority by partition", (request) => scores(request) || "none is open to it", "tight"],
      ["Why it waits", (request) => sentence(request.gang.message), "wide"],
    ]),
    list(`Recent launch failures in ${pool.name}`, "recent_launch_failures", [
      ["Time", (failure) => clock(failure.atMs, pool.atMs), "tight"],
      ["Gang", (failure) => gangLink(failure.gang)],
      ["Why", (failure) => sentence(failure.message), "wide"],
    ]),
  ];
}
