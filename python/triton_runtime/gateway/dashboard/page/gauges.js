// A memory bar and a history for each GPU, or for each Triton that has none.

import { byId, fromTemplate, make, setText, showList, sizeText } from "./dom.js";

const COLOURS = [
  "#2f7fe0", "#e8882b", "#2aa876", "#c45ac0", "#d9b310",
  "#de5560", "#22aec4", "#8468e0", "#86a832", "#b9784c",
];
const REST = "";
const LEAST_SCALE_MIB = 1024;
// After a longer gap nobody was watching, and the line would be a guess.
const GAP_SECONDS = 10;

/** By name, so that a model has one colour in every gauge and every tab. */
function coloursFor(gauges) {
  const names = new Set(gauges.flatMap((gauge) => gauge.parts.map(([name]) => name)).sort());
  const colours = new Map([[REST, "var(--rest)"]]);
  let free = [];
  for (const name of names) {
    if (!free.length) free = [...COLOURS];
    const hash = [...name].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 9973, 0);
    const order = COLOURS.map((_, step) => COLOURS[(hash + step) % COLOURS.length]);
    colours.set(name, order.find((colour) => free.includes(colour)));
    free = free.filter((colour) => colour !== colours.get(name));
  }
  return colours;
}

/** Against all of a host's memory, a small model would not show. */
function hostScale(gauges) {
  const figures = gauges.filter((gauge) => !gauge.is_gpu).flatMap((gauge) => gauge.history);
  const most = Math.max(LEAST_SCALE_MIB, ...figures.map(([, mib]) => mib));
  return 2 ** Math.ceil(Math.log2(most));
}

function drawHistory(parts, history, scale, seconds) {
  const runs = [];
  history.forEach(([age, mib], index) => {
    if (!index || history[index - 1][0] - age > GAP_SECONDS) runs.push([]);
    runs.at(-1).push([100 - (100 * age) / seconds, 100 - (100 * mib) / scale]);
  });
  const line = (run) => `M${run.join("L")}`;
  parts.line.setAttribute("d", runs.map(line).join(""));
  parts.area.setAttribute("d", runs.map((run) => `${line(run)}V100H${run[0][0]}Z`).join(""));
}

function showShares(parts, gauge, scale, colours) {
  const rest = gauge.parts.reduce((left, [, mib]) => left - mib, gauge.used);
  const shares = [[REST, Math.max(rest, 0)], ...gauge.parts];
  const restName = !gauge.is_gpu ? "Triton itself" : gauge.parts.length ? "other" : "in use";
  const keyOf = ([name]) => name;
  showList(parts.bar, shares, keyOf, () => ({ root: make("div") }), ({ root }, [name, mib]) => {
    root.style.setProperty("--colour", colours.get(name));
    root.style.width = `${(100 * mib) / scale}%`;
  });
  const named = shares.filter(([, mib]) => mib);
  showList(parts.legend, named, keyOf, () => fromTemplate("share"), (share, [name, mib]) => {
    share.root.style.setProperty("--colour", colours.get(name));
    setText(share.name, name === REST ? restName : name);
    setText(share.size, sizeText(mib));
  });
}

export function showGauges({ gauges, history_seconds: seconds }) {
  const [colours, ofHost] = [coloursFor(gauges), hostScale(gauges)];
  showList(byId("gauges"), gauges, (gauge) => gauge.title, () => fromTemplate("gauge"), (parts, gauge) => {
    const scale = (gauge.is_gpu ? gauge.total : Math.min(ofHost, gauge.total)) || 1;
    setText(parts.title, gauge.title);
    setText(parts.detail, gauge.detail);
    setText(parts.used, sizeText(gauge.used));
    setText(parts.total, gauge.total && `of ${sizeText(gauge.total)}`);
    setText(parts.span, `${seconds} s ago`);
    setText(parts.scale, gauge.is_gpu ? "" : `Drawn up to ${sizeText(scale)}`);
    setText(parts.problem, gauge.problem);
    Object.assign(parts.bar, {
      ariaLabel: `Memory of ${gauge.title}`,
      ariaValueNow: gauge.used,
      ariaValueMax: scale,
      ariaValueText: sizeText(gauge.used),
    });
    showShares(parts, gauge, scale, colours);
    drawHistory(parts, gauge.history, scale, seconds);
  });
}
