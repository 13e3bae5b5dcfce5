// Loading and unloading. The server keeps how a change is going, so every tab shows the same.

import { ask, eventsOf, problemText } from "./api.js";
import { byId, fromTemplate, setState, setText, showList } from "./dom.js";

/** It returns once the change has begun, which then carries on without us. */
async function begin(action, profile) {
  const route = `/director/profiles/${encodeURIComponent(profile)}/${action}`;
  const response = await ask(route, { method: "POST", headers: { Accept: "text/event-stream" } });
  for await (const _started of eventsOf(response)) return;
}

function createCard({ name }, onChange) {
  const card = fromTemplate("profile");
  setText(card.name, name);
  for (const action of ["load", "unload"]) {
    const button = card[action];
    button.ariaLabel = `${button.textContent} ${name}`;
    button.onclick = async () => {
      if (button.ariaDisabled === "true") return;
      card.refusal = await begin(action, name).catch(problemText);
      onChange();
    };
  }
  return card;
}

function stateOf(profile) {
  if (profile.is_busy) return `${profile.action}ing`;
  if (!profile.is_loaded) return profile.problem ? "failed" : "not loaded";
  return profile.models.every((model) => model.state === "ready") ? "loaded" : "degraded";
}

function showMember(row, model) {
  setText(row.name, model.model);
  setText(row.instance, `on ${model.instance}`);
  setText(row.time, model.seconds >= 0.05 ? `${model.seconds.toFixed(1)} s` : "");
  setState(row.state, model.state);
  setText(row.problem, model.problem);
}

function showCard(card, profile) {
  if (profile.is_busy) card.refusal = null;
  card.root.classList.toggle("loaded", stateOf(profile) === "loaded");
  card.load.classList.toggle("main", !profile.is_loaded);
  // A button that is really disabled would lose the keyboard's focus.
  card.load.ariaDisabled = Boolean(profile.is_busy);
  card.unload.ariaDisabled = Boolean(profile.is_busy || !profile.is_loaded);
  setState(card.state, stateOf(profile));
  const isTimed = profile.is_busy || (profile.is_loaded && !profile.problem);
  setText(card.time, isTimed && profile.seconds ? `${profile.seconds.toFixed(1)} s` : "");
  setText(card.problem, card.refusal ?? profile.problem);
  const keyOf = (model) => `${model.instance}/${model.model}`;
  showList(card.models, profile.models, keyOf, () => fromTemplate("member"), showMember);
}

/** `onChange` is called when there is something new to ask the server for. */
export function showProfiles({ profiles }, onChange) {
  byId("profile-section").hidden = !profiles;
  byId("no-profiles").hidden = profiles?.length !== 0;
  const create = (profile) => createCard(profile, onChange);
  showList(byId("profiles"), profiles ?? [], (profile) => profile.name, create, showCard);
}
