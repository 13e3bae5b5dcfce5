// The "Try it" dialog.

import { ask, problemText } from "./api.js";
import { asCurl, send } from "./curl.js";
import { byId, partsOf, setText, timeText } from "./dom.js";
import { formFor } from "./forms.js";

const dialog = partsOf(byId("trial"));
const element = dialog.root.querySelector("form");
let form = null;
/** It stops whatever the dialog is waiting for. */
let waiting = null;

const showCurl = () => setText(dialog.curl, form && asCurl(form.call()));

/** Runs `work` as the one thing that the dialog waits for, and shows its failure in place. */
async function attempt(work) {
  waiting?.abort();
  const own = (waiting = new AbortController());
  setText(dialog.problem, "");
  setText(dialog.time, "Waiting…");
  dialog.stop.hidden = false;
  const outcome = await work(own.signal).catch((error) => {
    if (!own.signal.aborted) setText(dialog.problem, problemText(error));
  });
  if (waiting !== own) return;
  waiting = null;
  if (document.activeElement === dialog.stop) dialog.send.focus();
  dialog.stop.hidden = true;
  setText(dialog.time, outcome);
}

export function openTrial(model) {
  form = null;
  setText(byId("trial-title"), model);
  for (const part of [dialog.fields, dialog.answer, dialog.curl]) part.replaceChildren();
  dialog.root.showModal();
  attempt(async (signal) => {
    const sample = await (await ask(`/dashboard/samples/${encodeURIComponent(model)}`, { signal })).json();
    form = formFor(sample)(model, sample, dialog.answer);
    dialog.fields.append(...form.fields);
    dialog.fields.querySelector("input, textarea").focus();
    showCurl();
  });
}

element.oninput = showCurl;
element.onsubmit = (event) => {
  event.preventDefault();
  if (!form || waiting) return;
  attempt(async (signal) => {
    const [call, start] = [form.call(), performance.now()];
    const response = await send(call, signal);
    showCurl(); // It may have needed a key.
    await form.show(response, call);
    return `Answered in ${timeText((performance.now() - start) / 1000)}`;
  });
};
element.onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) element.requestSubmit();
};
dialog.stop.onclick = dialog.root.onclose = () => waiting?.abort();
dialog.close.onclick = () => dialog.root.close();
dialog.copy.onclick = () => {
  getSelection().selectAllChildren(dialog.curl);
  document.execCommand("copy"); // The clipboard's own API is closed to a page on plain HTTP.
};
