// Short forms, as the command line writes them. Reasons come from the server, in its words.

const UNITS_S = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];
const VENDORS = { "nvidia.com/gpu": "NVIDIA GPU", "amd.com/gpu": "AMD GPU" };
const BYTES = /^(memory|ephemeral-storage|hugepages-.*)$/;

export const number = (count) => count.toLocaleString("en-US");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const iso = (ms) => `${new Date(ms).toISOString().slice(0, 19)}Z`;
export const stamp = (ms) => iso(ms).slice(0, 19).replace("T", " ");
export const short = (resource) => resource.split("/").at(-1);
export const isDevice = (resource) => resource.includes("/");
export const spaced = (state) => state.replace(/\B[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
export const sentence = (text) => text.replace(/^[a-z](?=[a-z]*[ ,:])/, (c) => c.toUpperCase());

export function refName({ namespace, kind, name }) {
  return `${namespace}/${kind === "Job" ? "" : `${kind.toLowerCase()}/`}${name}`;
}

/** In at most two units: 45s, 3m 20s, 2d 4h. */
export function span(ms) {
  const seconds = Math.floor(Math.max(0, ms) / 1000);
  const index = UNITS_S.findIndex(([, size]) => seconds >= size);
  if (seconds < 60) return `${seconds}s`;
  const [[large, largeS], [small, smallS]] = UNITS_S.slice(index);
  const rest = Math.floor((seconds % largeS) / smallS);
  return `${Math.floor(seconds / largeS)}${large}${rest ? ` ${rest}${small}` : ""}`;
}

export function relative(ms, nowMs) {
  if (Math.abs(ms - nowMs) < 1000) return "now";
  return ms > nowMs ? `in ${span(ms - nowMs)}` : `${span(nowMs - ms)} ago`;
}

/** The range in which an estimated start is likely to fall, if it has one. */
export function likely({ earliestMs, latestMs }, nowMs) {
  const [first, last] = [earliestMs, latestMs].map((ms) => span((ms ?? nowMs) - nowMs));
  return first === last ? null : `in ${first} to ${last}`;
}

/** Without its date when that is the date shown. */
export function clock(ms, nowMs) {
  return stamp(ms).slice(stamp(ms).slice(0, 10) === stamp(nowMs).slice(0, 10) ? 11 : 0);
}

/** Bytes are in the unit that suits `largest`, so that amounts side by side share one. */
export function amount(resource, count, largest = count) {
  if (resource === "cpu") return number(count / 1000);
  if (!BYTES.test(resource) || !count) return number(count);
  const [suffix, size] = largest < 2 ** 30 ? ["Mi", 2 ** 20] : ["Gi", 2 ** 30];
  return number(Math.round((count / size) * 10) / 10 || count / size) + suffix;
}

/** What so many of a resource are called. Two vendors' GPUs never read alike. */
export function unit(resource, count) {
  const noun = resource === "pods" ? "pod" : VENDORS[resource];
  if (noun) return count === 1 ? noun : `${noun}s`;
  return short(resource) === "gpu" ? resource : short(resource);
}

export const quantity = (resource, count) => `${amount(resource, count)} ${unit(resource, count)}`;

/** With `brief`, cpu and memory are named only where there is no device. */
export function amounts(resources, brief = false) {
  const all = Object.entries(resources);
  const devices = all.filter(([name]) => isDevice(name));
  const others = brief && devices.length ? [] : all.filter(([name]) => !isDevice(name));
  return [...devices, ...others].map((each) => quantity(...each)).join(", ");
}
