// The forms of "Try it". Each takes the model's name, its sample and the place for its answer. It
// gives its `fields`, the `call` that they describe now, and how to `show` a response.

import { Refusal, causeIn, eventsOf } from "./api.js";
import { fromTemplate, make, setText } from "./dom.js";

const MOST_SHOWN_CHARACTERS = 20000;
const CHAT_TOKENS = 256;

const labelled = (text, control) => make("label", {}, make("span", {}, text), control);
const line = (value) => make("input", { value, required: true });
const lines = (value, rows, more = {}) => make("textarea", { value, rows, required: true, ...more });
const code = (value, rows, more = {}) => lines(value, rows, { className: "code", spellcheck: false, ...more });
const linesOf = (area) => area.value.split("\n").filter((text) => text.trim());

/** Indented, but with each list of plain values on one line. */
function jsonText(value, indent = "") {
  const isPlain = (one) => one === null || typeof one !== "object";
  if (isPlain(value) || Object.values(value).every(isPlain)) return JSON.stringify(value);
  const [inner, isList] = [`${indent}  `, Array.isArray(value)];
  const entries = Object.entries(value).map(
    ([key, one]) => inner + (isList ? "" : `${JSON.stringify(key)}: `) + jsonText(one, inner),
  );
  return `${isList ? "[" : "{"}\n${entries.join(",\n")}\n${indent}${isList ? "]" : "}"}`;
}

function scores(pairs) {
  const figures = pairs.map(([, score]) => score);
  const range = { min: Math.min(0, ...figures), max: Math.max(1, ...figures) };
  const rows = pairs.sort((one, other) => other[1] - one[1]).map(([text, score]) => {
    const row = fromTemplate("score");
    setText(row.text, text);
    setText(row.score, score.toFixed(3));
    Object.assign(row.meter, range, { value: score, ariaLabel: "Score" });
    return row.root;
  });
  return make("ol", { className: "scores" }, ...rows);
}

async function anyAnswer(response) {
  if (response.headers.get("Content-Type")?.startsWith("audio/")) {
    return make("audio", { controls: true, src: URL.createObjectURL(await response.blob()) });
  }
  const answer = await response.json();
  const items = Array.isArray(answer) ? answer.flat() : [];
  const isLabel = (one) => Object.keys(one ?? {}).sort().join() === "label,score";
  if (items.length && items.every(isLabel)) return scores(items.map((one) => [one.label, one.score]));
  const text = jsonText(answer);
  const rest = text.length > MOST_SHOWN_CHARACTERS ? "\n… The command below gives all of it." : "";
  return make("pre", { tabIndex: 0 }, text.slice(0, MOST_SHOWN_CHARACTERS) + rest);
}

function chat(model, _sample, answer) {
  const [message, isPlain] = [lines("What is the capital of France?", 2), make("input", { type: "checkbox" })];
  const earlier = [];
  const asked = () => ({ role: "user", content: message.value });
  return {
    fields: [labelled("Message", message), labelled("Only continue the text, with no chat template", isPlain)],
    call() {
      const given = isPlain.checked ? { prompt: message.value } : { messages: [...earlier, asked()] };
      const json = JSON.stringify({ model, ...given, max_tokens: CHAT_TOKENS, stream: true });
      return { route: isPlain.checked ? "/v1/completions" : "/v1/chat/completions", json, streams: true };
    },
    async show(response) {
      const [question, said] = [asked(), make("p", { className: "said" })];
      answer.append(make("p", { className: "said user" }, question.content), said);
      message.value = "";
      try {
        for await (const event of eventsOf(response)) {
          if (causeIn(event)) throw new Refusal(causeIn(event));
          said.append(event.choices[0]?.delta?.content ?? event.choices[0]?.text ?? "");
          said.scrollIntoView({ block: "nearest" });
        }
      } finally {
        if (!isPlain.checked) earlier.push(question, { role: "assistant", content: said.textContent });
      }
    },
  };
}

function similarity(model, _sample, answer) {
  const sentence = line("A cat is asleep on the sofa.");
  const others = lines("A kitten naps on the couch.\nThe dog runs in the park.\nInterest rates rose in March.", 4);
  return {
    fields: [labelled("Sentence", sentence), labelled("Compare it with these, one on each line", others)],
    call: () => ({
      route: `/models/${encodeURIComponent(model)}`,
      json: JSON.stringify({ inputs: { source_sentence: sentence.value, sentences: linesOf(others) } }),
    }),
    async show(response, call) {
      const compared = JSON.parse(call.json).inputs.sentences;
      answer.replaceChildren(scores((await response.json()).map((score, index) => [compared[index], score])));
    },
  };
}

function reranking(model, { route, body }, answer) {
  const [query, documents] = [line(body.query), lines(body.documents.join("\n"), 4)];
  return {
    fields: [labelled("Query", query), labelled("Documents, one on each line", documents)],
    call: () => ({
      route,
      json: JSON.stringify({ model, query: query.value, documents: linesOf(documents), return_documents: true }),
    }),
    async show(response) {
      const { results } = await response.json();
      answer.replaceChildren(scores(results.map((one) => [one.document.text, one.relevance_score])));
    },
  };
}

function upload(model, { task, takes, route, body }, answer) {
  const picker = make("input", { type: "file", accept: `${takes}/*`, required: true });
  const preview = make(takes === "image" ? "img" : takes, { alt: "The chosen file", controls: true, hidden: true });
  const parameters = body?.parameters && code(JSON.stringify(body.parameters), 2);
  picker.onchange = () => {
    URL.revokeObjectURL(preview.src);
    if (!(preview.hidden = !picker.files.length)) preview.src = URL.createObjectURL(picker.files[0]);
  };
  const speech = task === "automatic-speech-recognition" && { route: "/v1/audio/transcriptions", form: { model } };
  return {
    fields: [labelled(`Choose the ${takes} file`, picker), preview, ...(parameters ? [labelled("Parameters", parameters)] : [])],
    call: () => ({ file: picker.files[0], ...(speech || { route, parameters: parameters?.value }) }),
    show: async (response) => answer.replaceChildren(await anyAnswer(response)),
  };
}

function anyRequest(_model, { task, route, body }, answer) {
  const text = jsonText(body ?? { inputs: task ? {} : [] });
  const request = code(text, Math.min(text.split("\n").length + 1, 14));
  const label = body ? "Request" : "Request. This model has no example.json, and no input can be made up for it";
  return {
    fields: [labelled(label, request)],
    call: () => ({ route, json: request.value }),
    show: async (response) => answer.replaceChildren(await anyAnswer(response)),
  };
}

const BY_TASK = new Map([["text-generation", chat], ["embedding", similarity], ["reranking", reranking]]);

export const formFor = ({ task, takes }) =>
  BY_TASK.get(task) ?? (["image", "audio", "video"].includes(takes) ? upload : anyRequest);
