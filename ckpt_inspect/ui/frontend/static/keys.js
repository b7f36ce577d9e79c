// Keyboard shortcuts. Letters go to the kernel, since the browser's selection can be stale.

import { h } from "./dom.js";

const HELP = [
  ["↑ ↓", "move; with Shift, select more"],
  ["→ ←", "unfold, fold"],
  ["Ctrl A", "select all rows"],
  ["/", "search"],
  ["f", "next filter; with Shift, the previous"],
  ["[ ]", "previous tab, next tab"],
  ["m", "module tree"],
  ["g", "overview of both sides"],
  ["c", "confirm"],
  ["k", "keep: no source, on purpose"],
  ["1 … 9", "take that candidate"],
  ["s", "search all sources; Enter takes the first"],
  ["o", "edit the ops; Ctrl or Shift Enter applies"],
  ["a", "preview the edit for the siblings; again to apply"],
  ["r", "rename by pattern"],
  ["v", "show the values"],
  ["z y", "undo, redo"],
  ["Esc", "back to the table"],
];
const FIELDS = { "/": ".ci-search", s: ".ci-find", o: ".ci-code" };

export function helpPanel() {
  const keys = HELP.map(([key, does]) =>
    h("div", {}, h("dt", {}, h("kbd", {}, key)), h("dd", {}, does)),
  );
  return h("dl.ci-help", { "aria-label": "Keys" }, keys);
}

// Jupyter would add a cell on `a` and delete this one on `d d`, unless the focused element itself
// suppresses its shortcuts. Those that save are left on, and outside a field those that run cells.
export function claimKey({ target, key, ctrlKey, metaKey, shiftKey }, root) {
  if (!(root.closest(".ci-workbench") ?? root).contains(target)) return;
  const runsCell = shiftKey && key === "Enter" && !target.matches("input, textarea, select");
  const ours = ctrlKey || metaKey ? /^([ayz]|Enter)$/i.test(key) : !runsCell;
  target.toggleAttribute("data-lm-suppress-shortcuts", ours);
}

export function onKey(event, view) {
  if (event.isComposing || event.altKey) return;
  const inField = event.target.matches("input, textarea, select");
  const act = inField ? fieldKey(event, view) : boardKey(event, view);
  // A key that is held down would go on to edit the next rows.
  if (event.repeat && !inField && /^([ack1-9]|Enter)$/.test(event.key)) return event.preventDefault();
  if (act) {
    event.preventDefault();
    act();
  }
}

function fieldKey({ key, target, ctrlKey, metaKey, shiftKey }, view) {
  const leave = (action, details) => () => {
    if (action) view.send(action, details);
    view.focus(".ci-table");
  };
  if (key === "Escape") return leave(target.matches(".ci-pattern") && "close_preview");
  // On a closed menu these keys would choose at once.
  if (target.matches("select") && !ctrlKey && !metaKey && /^(Arrow.*|Page.*|Home|End|\S)$/.test(key)) {
    return () => target.showPicker?.();
  }
  if (target.matches(".ci-search") && ["Enter", "ArrowDown"].includes(key)) {
    return leave(view.get("table").cursor === null && "move", { by: 1 });
  }
  if (target.matches(".ci-find") && key === "ArrowDown") return () => view.focus(".ci-pick");
  if (key !== "Enter") return null;
  if (target.matches(".ci-find")) return leave("pick", { index: 0 });
  if (target.matches(".ci-code") && (ctrlKey || metaKey || shiftKey)) return leave("apply");
  if (target.matches(".ci-pattern")) {
    const [source, wanted] = target.closest("section").querySelectorAll("input");
    return leave("rename", { source: source.value, target: wanted.value });
  }
  return null;
}

function boardKey({ key, target, shiftKey, ctrlKey, metaKey }, view) {
  const sending = (action, details) => () => view.send(action, details);
  if (ctrlKey || metaKey) {
    const actions = { a: "select_all", z: shiftKey ? "redo" : "undo", y: "redo" };
    return actions[key.toLowerCase()] && sending(actions[key.toLowerCase()]);
  }
  const [page, all] = [view.table.pageRows - 1, view.get("table").total];
  const moves = { ArrowUp: -1, ArrowDown: 1, PageUp: -page, PageDown: page, Home: -all, End: all };
  if (key in moves) {
    const option = target.closest(".ci-option");
    const neighbour = moves[key] < 0 ? option?.previousSibling : option?.nextSibling;
    if (option) return () => neighbour?.firstChild.focus();
    return sending("move", { by: moves[key], extend: shiftKey });
  }
  if (key === "ArrowRight" || key === "ArrowLeft") {
    return sending("fold", { open: key === "ArrowRight" });
  }
  if (key === "Escape") {
    return () => {
      view.send("close_preview");
      view.focus(".ci-table");
    };
  }
  if (key === "?") return view.toggleHelp;
  if (key in FIELDS) return () => view.focus(FIELDS[key]);
  if (/^[1-9]$/.test(key)) return sending("pick", { index: key - 1 });
  return /^\S$/.test(key) && sending("key", { key });
}
