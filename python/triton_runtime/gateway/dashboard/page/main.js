// Keeping the page up to date. It polls: a browser has only six connections for all of its tabs,
// and a stream for each would use them up.

import { Locked, Refusal, ask } from "./api.js";
import { showCatalog } from "./catalog.js";
import { byId, make, setText, showList } from "./dom.js";
import { showGauges } from "./gauges.js";
import { showProfiles } from "./profiles.js";

const PATIENCE_SECONDS = 5;
const RETRY_SECONDS = 1;
const main = document.querySelector("main");
let lookNow = () => {};
let seenAt = null;

function showLink(text, tone, outage = "", isLocked = false) {
  setText(byId("link"), text);
  byId("link").dataset.tone = tone;
  setText(byId("outage").firstElementChild, outage);
  byId("outage").hidden = !outage;
  byId("unlock").hidden = !isLocked;
  main.classList.toggle("stale", Boolean(outage));
}

function show(state) {
  seenAt = new Date();
  showLink("Live", "good");
  setText(byId("version"), state.version);
  const notice = (text) => ({ root: make("p", { className: "notice" }, text) });
  showList(byId("notices"), [...new Set(state.notices)], String, notice, () => {});
  showGauges(state);
  showProfiles(state, () => lookNow());
  showCatalog(state);
  main.hidden = false;
}

function showOutage(error) {
  const cause = error instanceof Refusal ? ` ${error.message}` : "";
  const age = seenAt ? ` What is below is from ${seenAt.toLocaleTimeString()}.` : "";
  showLink("Offline", "bad", `The connection to the server is lost.${cause}${age} Trying again…`);
}

/** The seconds until the next look, or null to wait for the visitor. */
async function look() {
  let state;
  try {
    state = await (await ask("/dashboard/state", { seconds: PATIENCE_SECONDS })).json();
  } catch (error) {
    if (error instanceof Locked) {
      showLink("Locked", "warn", error.message, true);
      return null;
    }
    showOutage(error);
    return RETRY_SECONDS;
  }
  show(state);
  return state.next_seconds;
}

function setTheme(theme) {
  localStorage.setItem("theme", (document.documentElement.dataset.theme = theme));
}

byId("theme").onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (document.documentElement.dataset.theme || system) === "dark" ? "light" : "dark";
  setTheme(other === system ? "" : other);
};
setTheme(localStorage.getItem("theme") ?? "");
byId("unlock").onclick = () => lookNow();
addEventListener("visibilitychange", () => document.hidden || !byId("unlock").hidden || lookNow());

for (;;) {
  const woken = new Promise((resolve) => (lookNow = resolve));
  const seconds = await look();
  const timer = seconds && setTimeout(lookNow, seconds * 1000);
  await woken;
  clearTimeout(timer);
}
