// The URL is the page's whole state: the view, the time, the filters and the page.

const MAX_LIMIT = 10000;

export const currentView = () => location.pathname.split("/").at(-1);
export const param = (name) => new URLSearchParams(location.search).get(name) || undefined;

export function countParam(name, fallback) {
  const value = Number(param(name));
  return Number.isInteger(value) && value > 0 ? Math.min(value, MAX_LIMIT) : fallback;
}

export function query(params) {
  const given = Object.entries(params).filter(([, value]) => value !== undefined && value !== "");
  const text = new URLSearchParams(given).toString().replace(/%3A|%2F/g, decodeURIComponent);
  return text && `?${text}`;
}

/** Another view, at the same moment. */
export const to = (view, params = {}) => view + query({ ...params, at: param("at") });

/** This view, with some parameters changed. */
export function here(changes) {
  const params = Object.fromEntries(new URLSearchParams(location.search));
  return currentView() + query({ ...params, ...changes });
}
