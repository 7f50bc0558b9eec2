// The browser's history, with where each entry was scrolled to.
// A view is drawn after Back, so the browser itself would restore the position too early.

const positions = new Map();
let entry = history.state;
let returning = false;

history.scrollRestoration = "manual";

export function pushEntry(url) {
  positions.set(entry, scrollY);
  returning = false;
  entry = performance.timeOrigin + performance.now();
  history.pushState(entry, "", url);
}

addEventListener("popstate", () => {
  if (!returning) positions.set(entry, scrollY);
  [entry, returning] = [history.state, true];
});

/** Call it once the view of the present entry has been drawn. */
export function restoreScroll() {
  if (returning) scrollTo(0, positions.get(entry) ?? 0);
  returning = false;
}
