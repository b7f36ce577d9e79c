// Describe elements with `h`, and `patch` the page to match. Text only ever becomes text nodes:
// `html` is for markup that the kernel has escaped.

export function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const all = [...classes, attributes?.class].filter(Boolean).join(" ");
  return {
    name,
    attributes: { ...attributes, class: all || null },
    children: children.flat(3).map((child) => (child?.name ? child : String(child || ""))),
  };
}

// Elements are reused, so focus and scrolling survive. What was typed stays until `key` changes.
export function patch(parent, children) {
  children.forEach((child, index) => {
    let node = parent.childNodes[index];
    const isText = typeof child === "string";
    if (node?.nodeName.toLowerCase() !== (isText ? "#text" : child.name)) {
      const made = isText ? document.createTextNode("") : document.createElement(child.name);
      node ? node.replaceWith(made) : parent.append(made);
      node = made;
    }
    if (!isText) update(node, child);
    else if (node.data !== child) node.data = child;
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function update(element, { attributes, children }) {
  const before = element.described ?? {};
  for (const name of new Set([...Object.keys(before), ...Object.keys(attributes)])) {
    const value = attributes[name] ?? null;
    if (value === (before[name] ?? null) || name === "key" || name === "value") continue;
    if (name.startsWith("on")) element[name] = value;
    else if (name === "html") element.innerHTML = value ?? "";
    else if (name === "style") element.style.cssText = value ?? "";
    else if (value === null || (value === false && !name.startsWith("aria-"))) {
      element.removeAttribute(name);
    } else element.setAttribute(name, value);
  }
  if ("value" in attributes && attributes.key !== before.key) element.value = attributes.value;
  element.described = attributes;
  if (!attributes.html) patch(element, children);
}

export const number = (count) => count.toLocaleString("en-US");

const SIGNS = {
  sure: "✓",
  confirmed: "✓✓",
  review: "?",
  unmapped: "✕",
  keep: "○",
  fine: "✓",
  note: "i",
  warning: "!",
  error: "✕",
  same: "=",
  unconfirmed: "?",
  changed: "≠",
  reshaped: "≠",
  retyped: "≈",
  added: "+",
  missing: "−",
  moved: "≠",
  "NaN or Inf": "✕",
};

export const sign = (status) =>
  SIGNS[status] && h("span.ci-sign", { "aria-hidden": true }, SIGNS[status]);

export const badge = (status) =>
  status && h("span.ci-badge", { "data-status": status }, sign(status), status);

// A tensor name, truncated at its start if long, with ranges such as {0..11} highlighted.
export function name(text, title = text) {
  const pieces = text.split(/(\{[^{}]+\})/);
  const marked = pieces.map((piece, index) => (index % 2 ? h("span.ci-range", {}, piece) : piece));
  return h("span.ci-name", { title }, h("bdi", { dir: "ltr" }, marked));
}

// An edit moves the selection on, so the second click of a double click would act on another row.
export const once = (act) => (event) => event.detail > 1 || act(event);

export function button({ label, key, enabled = true, pressed, primary, title }, onclick) {
  return h(
    "button.ci-button",
    {
      type: "button",
      class: primary && "ci-primary",
      disabled: !enabled,
      title,
      "aria-pressed": pressed,
      "aria-keyshortcuts": key || null,
      onclick,
    },
    label,
    key && h("kbd", { "aria-hidden": true }, key),
  );
}

export function field(className, label, attributes) {
  const quiet = { spellcheck: "false", autocomplete: "off" };
  return h(`input.${className}`, { type: "text", "aria-label": label, ...quiet, ...attributes });
}
