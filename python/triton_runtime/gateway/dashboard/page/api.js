// Asking the gateway, and asking the visitor for a key when the gateway wants one.

import { byId, partsOf, setText } from "./dom.js";

const KEYS = {
  api: {
    title: "API key",
    why: "This server answers only those who have one of its API keys.",
    header: (key) => ["Authorization", `Bearer ${key}`],
  },
  admin: {
    title: "Admin key",
    why: "This needs the admin key. Unless the operator chose one, it is in state/admin.key.",
    header: (key) => ["admin-key", key],
  },
};

/** The gateway has answered, and not with a success. */
export class Refusal extends Error {}
/** The visitor has declined to give a key. */
export class Locked extends Refusal {}

// Routes are relative, so that a proxy may serve the page under a path.
export const urlOf = (route) => new URL(`.${route}`, document.baseURI).href;
export const hasApiKey = () => sessionStorage.getItem("api") !== null;

const dialog = partsOf(byId("key"));
const input = dialog.root.querySelector("input");
let asking = null;

dialog.close.onclick = () => dialog.root.close();
dialog.root.querySelector("form").onsubmit = (event) => {
  event.preventDefault();
  dialog.root.close("given");
};

function askFor(kind) {
  asking ??= new Promise((resolve, reject) => {
    setText(byId("key-title"), KEYS[kind].title);
    setText(dialog.why, KEYS[kind].why);
    setText(dialog.problem, sessionStorage.getItem(kind) === null ? "" : "That key was refused.");
    dialog.root.returnValue = "";
    dialog.root.onclose = () => {
      const [key, isGiven] = [input.value.trim(), dialog.root.returnValue === "given"];
      input.value = "";
      asking = null;
      if (isGiven) resolve(sessionStorage.setItem(kind, key));
      else reject(new Locked(`This needs the ${KEYS[kind].title}.`));
    };
    dialog.root.showModal();
  });
  return asking;
}

/** Triton's errors are text, and OpenAI's are objects. */
export const causeIn = (answer) => answer?.error?.message ?? answer?.error;

/** The response, if it is a success. `seconds` limits each attempt, and not the wait for a key. */
export async function ask(route, { seconds, headers = {}, ...options } = {}) {
  for (;;) {
    const keys = Object.entries(KEYS).filter(([kind]) => sessionStorage.getItem(kind) !== null);
    const given = keys.map(([kind, { header }]) => header(sessionStorage.getItem(kind)));
    const response = await fetch(urlOf(route), {
      signal: seconds && AbortSignal.timeout(seconds * 1000),
      ...options,
      headers: [...Object.entries(headers), ...given],
    });
    if (response.ok) return response;
    const cause = causeIn(await response.json().catch(() => null));
    if (response.status === 401) await askFor("api");
    else if (response.status === 403 && cause?.includes("admin-key")) await askFor("admin");
    else throw new Refusal(cause ?? `The server answered ${response.status}.`);
  }
}

/** The objects of a stream of server-sent events. Leaving the loop hangs up. */
export async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let rest = "", piece; !(piece = await reader.read()).done; ) {
      const lines = (rest + piece.value).split("\n");
      rest = lines.pop();
      for (const line of lines) if (line.startsWith("data: {")) yield JSON.parse(line.slice(6));
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

export const problemText = (error) =>
  error instanceof TypeError ? "The server cannot be reached." : error.message;
