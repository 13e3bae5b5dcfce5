// Filling in the page. Nothing here takes markup, so what a model says stays text.

const TONES = {
  good: ["ready", "loaded", "kept"],
  busy: ["loading", "updating", "unloading"],
  bad: ["failed", "dead", "hung", "blocked", "down"],
  warn: ["unknown", "degraded"],
};

export const byId = (id) => document.getElementById(id);

/** An element's descendants by their data-part, and itself as `root`. */
export function partsOf(root) {
  const named = [...root.querySelectorAll("[data-part]")].map((one) => [one.dataset.part, one]);
  return { root, ...Object.fromEntries(named) };
}

export const fromTemplate = (id) => partsOf(byId(id).content.firstElementChild.cloneNode(true));

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Text that has not changed is left alone, so that it stays selected and is not read out again. */
export function setText(element, text) {
  const wanted = String(text ?? "");
  if (element.textContent !== wanted) element.textContent = wanted;
}

export function setState(element, state) {
  setText(element, state.replace("-", " "));
  element.dataset.tone = Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "";
}

const rowsOf = new WeakMap();

/** Make `parent` show `items`. Each keeps its element, and so the focus, for as long as its key. */
export function showList(parent, items, keyOf, create, update) {
  const earlier = rowsOf.get(parent) ?? new Map();
  const rows = new Map(items.map((item) => [keyOf(item), earlier.get(keyOf(item)) ?? create(item)]));
  rowsOf.set(parent, rows);
  for (const [key, row] of earlier) if (!rows.has(key)) row.root.remove();
  let next = parent.firstElementChild;
  for (const item of items) {
    const row = rows.get(keyOf(item));
    if (row.root === next) next = next.nextElementSibling;
    else parent.insertBefore(row.root, next);
    update(row, item);
  }
}

export const sizeText = (mib) => (mib < 1024 ? `${mib} MiB` : `${(mib / 1024).toFixed(1)} GiB`);

export function timeText(seconds) {
  if (seconds == null) return "";
  if (seconds < 1) return `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  return `${seconds.toFixed(1)} s`;
}
