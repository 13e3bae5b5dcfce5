// One description of a call gives both the request and the command, so the two cannot differ.
// It has a `route`, and `json`, or a `file` with the `form` or the `parameters` that go with it.

import { ask, hasApiKey, urlOf } from "./api.js";

// A shell's single argument may have 128 KiB.
const MOST_ARGUMENT_BYTES = 30000;

const quoted = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
const around = (parameters) => [`{"parameters": ${parameters}, "inputs": "`, '"}'];

function inBase64(file) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onerror: () => reject(reader.error) });
    reader.onload = () => resolve(reader.result.slice(reader.result.lastIndexOf(",") + 1));
    reader.readAsDataURL(file);
  });
}

async function bodyOf({ json, file, form, parameters }) {
  if (form) {
    const body = new FormData();
    for (const field of Object.entries({ ...form, file })) body.append(...field);
    return body;
  }
  return parameters ? around(parameters).join(await inBase64(file)) : (json ?? file);
}

export async function send(call, signal) {
  return ask(call.route, { method: "POST", body: await bodyOf(call), signal });
}

export function asCurl({ route, json, file, form, parameters, streams }) {
  const key = hasApiKey() ? ' -H "Authorization: Bearer $TRITON_OPENAI_API_KEY"' : "";
  const curl = `curl ${streams ? "-N " : ""}${quoted(urlOf(route))}${key}`;
  if (json !== undefined) {
    const isPlain = json.length < MOST_ARGUMENT_BYTES && !json.startsWith("@");
    return isPlain ? `${curl} -d ${quoted(json)}` : `printf %s ${quoted(json)} | ${curl} -d @-`;
  }
  const path = `./${file?.name ?? "FILE"}`;
  if (form) {
    const fields = Object.entries(form).map(([name, text]) => `--form-string ${quoted(`${name}=${text}`)}`);
    return `${curl} ${fields.join(" ")} -F ${quoted(`file=@"${path.replace(/["\\]/g, "\\$&")}"`)}`;
  }
  if (!parameters) return `${curl} --data-binary ${quoted(`@${path}`)}`;
  const [before, after] = around(parameters).map((text) => `printf %s ${quoted(text)}`);
  return `{ ${before}; base64 -w0 ${quoted(path)}; ${after}; } | ${curl} -d @-`;
}
