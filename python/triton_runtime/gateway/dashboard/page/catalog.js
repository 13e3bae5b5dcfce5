// The table of models, and its search.

import { byId, fromTemplate, setState, setText, showList, timeText } from "./dom.js";
import { openTrial } from "./trial.js";

const SHORT_HASH = 12;
const search = byId("search");
let models = [];

const taskOf = (model) => model.task ?? "tensors";

function createRow({ name }) {
  const row = fromTemplate("model");
  setText(row.name, name);
  row.try.ariaLabel = `Try ${name}`;
  row.try.onclick = () => openTrial(name);
  return row;
}

function showRow(row, model) {
  if (row.shown === (row.shown = JSON.stringify(model))) return;
  setText(row.task, taskOf(model));
  setText(row.places, model.places?.join(", "));
  setState(row.health, model.health);
  setText(row.problem, model.problem);
  setText(row.hash, model.sha256?.slice(0, SHORT_HASH) ?? "not hashed");
  row.hash.title = model.sha256 ?? "";
  row.stale.hidden = !model.is_stale;
  setText(row.rate, model.places && (model.rate ?? 0).toFixed(1));
  setText(row.latency, model.places && timeText(model.seconds));
  row.try.hidden = !model.places;
}

function matches(model, words) {
  const health = model.places ? model.health : model.health.replace("not-loaded", "");
  const said = [model.name, taskOf(model), health, model.is_stale && "stale", ...(model.places ?? [])];
  const text = said.filter(Boolean).join(" ").toLowerCase();
  // A short word would be the start of some hash by chance.
  return words.every((word) => text.includes(word) || (word.length > 5 && model.sha256?.startsWith(word)));
}

/** Loaded models come first, since among hundreds they are the ones to watch. */
function showMatches() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const found = models.filter((model) => matches(model, words));
  const ordered = found.sort((one, other) => !one.places - !other.places);
  showList(byId("models"), ordered, (model) => model.name, createRow, showRow);
  const loaded = models.filter((model) => model.places).length;
  const count = words.length ? `${found.length} of ${models.length} match` : `${loaded} of ${models.length} loaded`;
  setText(byId("count"), count);
}

export function showCatalog(state) {
  models = state.models;
  showMatches();
}

search.oninput = showMatches;
addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.closest("input, textarea, dialog")) {
    event.preventDefault();
    search.focus();
  }
});
