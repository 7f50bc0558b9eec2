// Elements are built from text nodes and attributes. No string is ever parsed as markup.

const SVG_TAGS = new Set(["svg", "line", "circle"]);

/** h("td.num", {title}, ...children). The attributes are optional, and empty values are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (isShown(value)) setAttribute(element, name, value);
  }
  element.append(...rest.flat(Infinity).filter(isShown));
  return element;
}

/** Changes only what differs, so that focus, selection and typing outlive an update. */
export function patch(parent, children) {
  const wanted = [children].flat(Infinity).filter(isShown);
  const present = [...parent.childNodes];
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (!old.isEqualNode(node)) update(old, node);
  });
  for (const old of present.slice(wanted.length)) old.remove();
}

/** When rows move, the focus goes with its link and not with its place. */
export function patchKeepingFocus(parent, children) {
  const links = (href) =>
    [...parent.querySelectorAll("a")].filter((link) => link.getAttribute("href") === href);
  const focused = document.activeElement;
  const href = parent.contains(focused) && focused.getAttribute("href");
  const index = href && links(href).indexOf(focused);
  patch(parent, children);
  if (!href || (focused.isConnected && focused.getAttribute("href") === href)) return;
  (links(href)[index] ?? links(href)[0] ?? parent).focus({ preventScroll: true });
}

function update(old, node) {
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = node.data;
    return;
  }
  if (old.nodeName === "INPUT") old.value = node.value;
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) setAttribute(old, name, value);
  patch(old, [...node.childNodes]);
}

function setAttribute(element, name, value) {
  // The content security policy allows styles only through the object model.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

function isShown(value) {
  return value !== undefined && value !== null && value !== false && value !== "";
}
