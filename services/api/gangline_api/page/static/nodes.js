// A map of devices by holder, with how scattered the free ones are, and each pool's partitions.

import { h } from "./dom.js";
import { empty, gangLink, percent, section, shown, state, stats, table, warning } from "./parts.js";
import { countParam, here, param, to } from "./place.js";
import {
  amount,
  amounts,
  clock,
  counted,
  isDevice,
  number,
  quantity,
  sentence,
  unit,
} from "./words.js";

export const title = "Nodes and pools";

const PAGE = 48;
const POOL_ROWS = 10;
// Beyond this a node's units are too many to draw one by one.
const MAX_CELLS = 16;
const HUES = 6;

export async function load(ask) {
  const page = countParam("page", 1);
  const answer = await ask("nodes", { limit: PAGE, offset: (page - 1) * PAGE });
  const name = param("pool") ?? answer.pools[0];
  const pool = name && (await ask("pool", { name, limit: POOL_ROWS }));
  const devices = Object.keys(answer.allocatable).filter(
    (r) => isDevice(r) && answer.allocatable[r],
  );
  const resource =
    param("resource") ?? devices.find((r) => unit(r) === "GPU") ?? devices[0] ?? "cpu";
  const body = answer.nodes.total
    ? [summary(answer, resource), map(answer.nodes, resource, page)]
    : empty("No nodes are known at this moment", "They appear once the watcher has listed them.");
  return {
    atMs: answer.atMs,
    content: [
      h("div.title", h("h1", title), choices("resource", devices, resource)),
      body,
      pool && poolSection(pool, answer.pools),
    ],
  };
}

function choices(name, values, chosen) {
  const choice = (value) =>
    h("a", { href: here({ [name]: value }), "aria-current": value === chosen && "true" }, value);
  return values.length > 1 && h("nav.choices", { "aria-label": name }, values.map(choice));
}

function summary({ allocatable, free, largest, nodesByFree }, resource) {
  const room = largest.find((each) => each.resource === resource);
  const counts = Object.entries(nodesByFree[resource] ?? {}).map(([size, n]) => [Number(size), n]);
  const sizes = counts.filter(([size]) => size).sort(([a], [b]) => b - a);
  const piece = ([size, nodes]) =>
    h("span.piece", `${counted(nodes, "node")} with `, h("b", amount(resource, size)));
  const pieces = [sizes.slice(0, MAX_CELLS / 2).map(piece), sizes.length > MAX_CELLS / 2 && "…"];
  const offered = sizes.reduce((sum, [size, nodes]) => sum + size * nodes, 0);
  const idle = (free[resource] ?? 0) - offered;
  return stats(
    ["Free", quantity(resource, offered), `of ${amount(resource, allocatable[resource] ?? 0)}`],
    idle > 0 && ["Idle, not on offer", quantity(resource, idle)],
    [
      "Largest pod that fits",
      room ? quantity(resource, room.free[resource]) : "None",
      room && `on ${room.node}`,
    ],
    ["Where the free ones are", sizes.length ? pieces : "–"],
  );
}

function map({ items, total }, resource, page) {
  const groups = Map.groupBy(items, (node) =>
    node.pool ? `Pool ${node.pool}` : (node.product ?? "Nodes"),
  );
  const spaces = [
    ...new Set(
      items.flatMap((node) => node.holders.items.filter((each) => each.uid).map(namespaceOf)),
    ),
  ];
  const hue = (namespace) => `hue${spaces.toSorted().indexOf(namespace) % HUES}`;
  const key = (kind, text) => h("span.key", h(`i.cell.${kind}`), text);
  const first = (page - 1) * PAGE;
  const turn = (label, target) => h("a.button", { href: here({ page: target }) }, label);
  const group = ([name, nodes]) => [
    h("h3", name),
    h(
      "div.nodes",
      nodes.map((n) => nodeRow(n, resource, hue)),
    ),
  ];
  return section(
    "Nodes",
    total > PAGE && items.length
      ? `${first + 1} to ${first + items.length} of ${number(total)}`
      : number(total),
    h(
      "div.card.chart",
      h(
        "div.legend",
        spaces
          .toSorted()
          .slice(0, HUES)
          .map((space) => key(hue(space), space)),
        key("foreign", "Not a gang"),
        key("kept", "Idle, not on offer"),
        key("free", "Free"),
      ),
      [...groups].map(group),
    ),
    h(
      "p.more",
      page > 1 && turn("Previous", Math.min(page - 1, Math.ceil(total / PAGE))),
      first + PAGE < total && turn("Next", page + 1),
    ),
  );
}

const namespaceOf = (holder) => holder.name.split("/")[0];

function nodeRow(node, wanted, hue) {
  const has = (name) => node.allocatable[name] > 0;
  const resource = [wanted, ...Object.keys(node.allocatable).filter(isDevice)].find(has) ?? "cpu";
  const [size, free] = [node.allocatable[resource] ?? 0, node.free[resource] ?? 0];
  const width = (count) => `flex:${count} 0 0`;

  function block(holder) {
    const count = holder.resources[resource];
    const look = { style: width(count), title: `${holder.name}: ${amounts(holder.resources)}` };
    const label = holder.name.split("/").at(-1);
    if (!holder.uid) return h("span.cell.foreign", look, h("span", label));
    const link = { ...look, href: to("gang", { name: holder.name }), "aria-label": look.title };
    return h(`a.cell.${hue(namespaceOf(holder))}`, link, h("span", label));
  }

  const holders = node.holders.items.filter((holder) => holder.resources[resource]);
  const rest = size - free - holders.reduce((sum, holder) => sum + holder.resources[resource], 0);
  // A pool's machine belongs to one gang, however little of it that gang uses.
  const open = ["Ready", "Occupied"].includes(node.state) && !node.partition;
  const gap = (count) => h(open ? "span.cell.free" : "span.cell.kept", { style: width(count) });
  const gaps =
    size <= MAX_CELLS ? Array.from({ length: free }, () => gap(1)) : free > 0 && gap(free);
  const left = resource === wanted ? amount(resource, free) : quantity(resource, free);
  return h(
    "div.node",
    h(
      "div.spread",
      h(
        "span",
        h("b", node.name),
        node.partition && h("span.tag", { title: "Partition" }, node.partition),
      ),
      node.state === "Ready"
        ? h("span.dim", free ? `${left} ${open ? "free" : "idle"}` : "full")
        : state(node.state),
    ),
    h(
      "div.cells",
      holders.map(block),
      rest > 0 && h("span.cell.foreign", { style: width(rest) }, h("span", "others")),
      gaps,
    ),
    node.cards.length > 0 && h("div.cards", node.cards.map(cardMeter)),
    node.occupants.length > 0 &&
      h(
        "p.dim",
        "Not from the pool: ",
        node.occupants.map((ref, index) => [index > 0 && ", ", gangLink(ref)]),
      ),
    node.problem && warning(sentence(node.problem)),
  );
}

function cardMeter(card) {
  const memory = `${number(card.usedMemoryMib)} of ${number(card.memoryMib)} MiB`;
  const text = `${card.id}: ${card.healthy ? "" : "unhealthy, "}${memory}, ${card.usedCores} of ${card.cores} cores`;
  const used = h("i.used", { style: `width:${percent(card.usedMemoryMib, card.memoryMib)}` });
  return h(
    "div.meter",
    { title: text, role: "img", "aria-label": text },
    card.healthy ? used : h("i.borrowed", { style: "width:100%" }),
  );
}

function poolSection(pool, names) {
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
  const list = (heading, key, columns) =>
    pool[key].length > 0 &&
    section(
      heading,
      shown({ items: pool[key], total: pool.totals[key] }),
      table(pool[key], columns),
    );
  const scores = (request) =>
    Object.entries(request.scores)
      .map((each) => each.join(" "))
      .join(", ");
  return [
    section(
      `Pool ${pool.name}`,
      counted(pool.totals.machines, "machine"),
      choices("pool", names, pool.name),
      pool.problem && warning(pool.problem),
      h("div.queues", pool.partitions.map(partition)),
    ),
    list("Waiting for the pool", "requests", [
      ["Gang", (request) => gangLink(request.gang.ref)],
      ["Machine type", (request) => request.machineType, "tight"],
      ["Priority by partition", (request) => scores(request) || "none is open to it", "tight"],
      ["Why it waits", (request) => sentence(request.gang.message), "wide"],
    ]),
    list("Recent launch failures", "recent_launch_failures", [
      ["Time", (failure) => clock(failure.atMs, pool.atMs), "tight"],
      ["Gang", (failure) => gangLink(failure.gang)],
      ["Why", (failure) => sentence(failure.message), "wide"],
    ]),
  ];
}
