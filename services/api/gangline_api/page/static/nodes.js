// A map of devices by holder, with how scattered the free ones are, and each pool's partitions.

import { h } from "./dom.js";
import { elided, empty, gangLink, percent, section, state, stats, warning } from "./parts.js";
import { countParam, here, param, to } from "./place.js";
import { poolSection } from "./pool.js";
import {
  amount,
  amounts,
  counted,
  isDevice,
  number,
  quantity,
  refName,
  sentence,
  short,
} from "./words.js";

export const title = "Nodes and pools";

const PAGE = 48;
const POOL_ROWS = 10;
// Beyond this a node's units are too many to draw one by one.
const MAX_CELLS = 16;
const [FIRST_HUE, GOLDEN_ANGLE] = [260, 137.5];
const byNumber = new Intl.Collator("en", { numeric: true });
// With more, a pool's partitions and requests are shown once it is chosen.
const MAX_POOLS = 4;

export function heading(answer) {
  const resources = answer?.devices.length ? [...answer.devices, "cpu"] : [];
  return h(
    "div.title",
    h("h1", title),
    choices("pool", "All nodes", answer?.pools ?? []),
    choices("resource", "All resources", resources),
  );
}

export async function load(ask) {
  const scope = { pool: param("pool"), resource: param("resource") };
  const [page, answer] = await pageOf(ask, scope, countParam("page", 1));
  const limit = countParam("limit", POOL_ROWS);
  const names = poolsOf(answer, scope);
  const pools = await Promise.all(names.map((name) => ask("pool", { name, limit })));
  const resource = scope.resource ?? answer.devices[0] ?? "cpu";
  const others = scope.resource ? [] : answer.devices.slice(1).filter((it) => short(it) === "gpu");
  const advice = scope.pool
    ? "No node has the labels of this pool's flavors."
    : "They appear once the watcher has listed them.";
  const body = answer.nodes.total
    ? [[resource, ...others].map((each) => summary(answer, each)), map(answer, resource, page)]
    : empty("No nodes are known at this moment", advice);
  const sections = pools.map((pool) => poolSection(pool, limit));
  return { atMs: answer.atMs, content: [heading(answer), body, sections] };
}

/** The last page stands in for one beyond it, as at a moment when there were fewer nodes. */
async function pageOf(ask, scope, page) {
  const answer = await ask("nodes", { ...scope, limit: PAGE, offset: (page - 1) * PAGE });
  const last = Math.max(1, Math.ceil(answer.nodes.total / PAGE));
  return page > last ? pageOf(ask, scope, last) : [page, answer];
}

function poolsOf({ pools, nodes }, { pool, resource }) {
  if (pool) return [pool];
  const shown = pools.filter((name) => !resource || nodes.items.some((it) => it.pool === name));
  return shown.length <= MAX_POOLS ? shown : [];
}

/** The choice in the URL is always among them, so that a wrong one can be undone. */
function choices(name, all, values) {
  const chosen = param(name);
  // Another pool may not have the same resources.
  const link = (value) => here({ resource: undefined, page: undefined, [name]: value });
  const choice = (value) =>
    h("a", { href: link(value), "aria-current": value === chosen && "true" }, value ?? all);
  const listed = [...new Set([undefined, ...values, chosen])];
  return listed.length > 1 && h("nav.choices", { "aria-label": name }, listed.map(choice));
}

function summary(answer, resource) {
  const { allocatable, free, installed, inUse, nodesByFree } = answer;
  const counts = Object.entries(nodesByFree[resource] ?? {}).map(([size, n]) => [Number(size), n]);
  const sizes = counts.filter(([size]) => size).sort(([a], [b]) => b - a);
  const piece = ([size, nodes]) =>
    h("span.piece", `${counted(nodes, "node")} with `, h("b", amount(resource, size)));
  const pieces = [sizes.slice(0, MAX_CELLS / 2).map(piece), sizes.length > MAX_CELLS / 2 && "…"];
  const offered = answer.offered[resource] ?? 0;
  const [total, used] = [installed[resource] ?? 0, inUse[resource] ?? 0];
  const closed = total - (allocatable[resource] ?? 0);
  const usedThere = used - (total - closed - (free[resource] ?? 0));
  const idle = total - used - offered;
  return [
    stats(
      ["Free", quantity(resource, offered), `of ${amount(resource, total)}`],
      ["In use", amount(resource, used)],
      idle > 0 && ["Idle, not on offer", amount(resource, idle)],
      closed > 0 && [
        "Cordoned or not ready",
        amount(resource, closed),
        `with ${amount(resource, usedThere)} in use`,
      ],
      ["Where the free ones are", sizes.length ? pieces : "–"],
    ),
    stats(...largestPods(answer, resource)),
  ];
}

function largestPods({ flavors, largest }, resource) {
  return (flavors[resource]?.length ? flavors[resource] : [undefined]).map((flavor) => {
    const room = largest.find((each) => each.resource === resource && each.flavor === flavor);
    const label = flavor ? `Largest pod that fits on ${flavor}` : "Largest pod that fits";
    if (!room) return [label, "None"];
    const { [resource]: most, ...beside } = room.free;
    const others = Object.keys(beside).length ? `with ${amounts(beside)} ` : "";
    return [label, quantity(resource, most), `${others}on ${room.node}`];
  });
}

function map({ nodes: { items, total }, attached }, resource, page) {
  const groups = Map.groupBy(items, (node) =>
    node.pool ? `Pool ${node.pool}` : (node.product ?? "Nodes"),
  );
  const owners = [...items, ...attached].flatMap((row) => row.holders.items.filter((it) => it.uid));
  const spaces = [...new Set(owners.map(namespaceOf))].sort(byNumber.compare);
  // Neighbours in the legend get hues that are far apart, and no two get the same.
  const hue = (space) => `--turn:${(FIRST_HUE + spaces.indexOf(space) * GOLDEN_ANGLE) % 360}`;
  const key = (kind, text, style) => h("span.key", h(`i.cell.${kind}`, { style }), text);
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
    total > PAGE ? `${first + 1} to ${first + items.length} of ${number(total)}` : number(total),
    h(
      "div.card.chart",
      h(
        "div.legend",
        spaces.map((space) => key("owned", space, hue(space))),
        key("foreign", "Not a gang"),
        key("kept", "Idle, not on offer"),
        key("free", "Free"),
      ),
      [...groups].map(group),
      attached.length > 0 && [
        h("h3", "Devices that several nodes reach"),
        h(
          "div.nodes",
          attached.map((row) => attachedRow(row, hue)),
        ),
      ],
    ),
    h(
      "p.more",
      page > 1 && turn("Previous", page - 1),
      first + PAGE < total && turn("Next", page + 1),
    ),
  );
}

const namespaceOf = (holder) => holder.name.split("/")[0];

/** One resource's units: each holder's, those of holders that are not listed, and the free. */
function cells(holders, resource, { size, free, open }, hue) {
  const width = (count) => `flex:${count} 0 0`;

  function block(holder) {
    const count = holder.resources[resource];
    const look = { style: width(count), title: `${holder.name}: ${amounts(holder.resources)}` };
    const label = elided(`${namespaceOf(holder)}/`, holder.name.split("/").at(-1));
    if (!holder.uid) return h("span.cell.foreign", look, label);
    const style = `${look.style};${hue(namespaceOf(holder))}`;
    const href = to("gang", { name: holder.name });
    return h("a.cell.owned", { ...look, style, href, "aria-label": look.title }, label);
  }

  const rest = size - free - holders.reduce((sum, holder) => sum + holder.resources[resource], 0);
  const gap = (count) => h(open ? "span.cell.free" : "span.cell.kept", { style: width(count) });
  const gaps =
    size <= MAX_CELLS ? Array.from({ length: free }, () => gap(1)) : free > 0 && gap(free);
  return h(
    "div.cells",
    holders.map(block),
    rest > 0 && h("span.cell.foreign", { style: width(rest) }, elided("", "others")),
    gaps,
  );
}

function attachedRow({ pool, resource, allocatable: size, free, holders }, hue) {
  const name = h("span", h("b", pool), h("span.tag", { title: "Device class" }, short(resource)));
  return h(
    "div.node",
    h("div.spread", name, h("span.dim", free ? `${number(free)} free` : "full")),
    cells(holders.items, resource, { size, free, open: true }, hue),
  );
}

function nodeRow(node, wanted, hue) {
  const has = (name) => node.allocatable[name] > 0;
  const resource = [wanted, ...Object.keys(node.allocatable).filter(isDevice)].find(has) ?? "cpu";
  const [size, free] = [node.allocatable[resource] ?? 0, node.free[resource] ?? 0];
  const holders = node.holders.items.filter((holder) => holder.resources[resource]);
  const open = !node.withheld;
  const unseen = node.heldBy && !holders.some((holder) => holder.name === refName(node.heldBy));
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
        ? h("span.dim", free ? `${left} ${open ? "free" : `idle: ${node.withheld}`}` : "full")
        : state(node.state),
    ),
    cells(holders, resource, { size, free, open }, hue),
    node.cards.length > 0 && h("div.cards", node.cards.map(cardMeter)),
    unseen && h("p.dim", "Held whole by ", gangLink(node.heldBy)),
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
