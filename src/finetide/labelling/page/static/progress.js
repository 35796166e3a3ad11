// How far the labels go, and the button that runs the pipeline.

import { call, change, shared } from "./api.js";
import { button, counted, empty, fill, h, hint, number } from "./dom.js";

const METRICS = {
  macro_f1: "Macro-F1",
  micro_f1: "Micro-F1",
  accuracy: "Accuracy",
  f1: "F1",
  mcc: "MCC",
};
const RUN_BUTTONS = {
  idle: "Train a model",
  running: "Training…",
  failed: "Train again",
  done: "Train again",
};
const ENOUGH_ROWS = 10; // chosen at random, for an estimate
const LAST_LINES = 8; // of the log, while there is no result

const points = (value) => String(Math.round(100 * value));

export const figure = ({ metric, value, low, high }) =>
  `${METRICS[metric] ?? metric} ${points(value)} (${points(low)} to ${points(high)})`;

/** A bar for each entry of `name` and `value`, with its `caption` beside it if it has one. */
function bars(entries, max) {
  const bar = ({ name, value, caption }) => [
    h("span", {}, name),
    h("progress", { value, max: max || 1, "aria-label": name }),
    h("span.count", {}, caption),
  ];
  return h("div.bars", {}, entries.map(bar));
}

function drawEstimate({ estimate, measuring }) {
  if (!estimate && measuring >= ENOUGH_ROWS) {
    return empty("The model is catching up with your answers.");
  }
  if (!estimate) {
    return empty(
      `It takes ${ENOUGH_ROWS} of the rows that are chosen at random to say. `,
      `You have labelled ${measuring}.`,
    );
  }

  const { metric, value, low, high, rows } = estimate;
  const range = h("span", { style: `left: ${100 * low}%; right: ${100 - 100 * high}%` });
  const marker = h("i", { style: `left: ${100 * value}%` });
  return [
    h(
      "p.figure",
      {},
      h("strong", {}, points(value)),
      ` of 100, probably ${points(low)} to ${points(high)}`,
    ),
    h("div.range", {}, range, marker),
    hint(
      `${METRICS[metric]} on ${counted(rows, "row")} that no model picked, each scored `,
      "as if it were new. The range holds the truth nine times in ten.",
    ),
  ];
}

function drawCurve({ curve }) {
  if (!curve) return empty("It is too early to say. Go on labelling.");
  const entries = curve.rows.map((rows, index) => ({
    name: counted(rows, "label"),
    value: curve.scores[index],
  }));
  return [
    h("p.verdict", {}, curve.verdict),
    bars(entries, 1),
    hint(
      "The score on your own rows, which are harder than most. Read how it grows, not its height.",
    ),
  ];
}

function drawOutcome(name, { state, lines, result }) {
  if (state === "idle") {
    return hint(
      "This runs the usual pipeline on the labels so far, and you can go on ",
      "labelling. The new model is used only if the gate finds it good enough.",
    );
  }
  const { gate, model, estimate } = result ?? {};
  if (model) {
    const verdict = `${name}@${model.version} is ${model.champion ? "" : "not "}the champion.`;
    const log = h("details", {}, h("summary", {}, "Log"), h("pre", {}, lines.join("\n")));
    return [
      h("p.verdict", {}, verdict),
      h("p", {}, gate.reason),
      estimate && h("p", {}, figure(estimate)),
      lines.length && log,
    ];
  }
  return [
    state === "running" && h("progress", { "aria-label": "Training" }),
    state === "failed" && h("p.verdict.failed", {}, "The run failed. Your answers are safe."),
    lines.length && h("pre", {}, lines.slice(-LAST_LINES).join("\n")),
  ];
}

function drawRun({ run, name, config }) {
  const start = button(RUN_BUTTONS[run.state], () => change("run", {}), "primary");
  start.disabled = run.state === "running";

  const report = h("div");
  async function showReport() {
    const srcdoc = await call("report");
    fill(report, h("iframe", { sandbox: "", title: "Report", srcdoc }));
  }

  const hasReport = run.result?.model?.report;
  return [
    drawOutcome(name, run),
    h("div.actions", {}, hasReport && button("Show the report", showReport), start),
    report,
    hint("The same from a terminal: ", h("code", {}, `finetide run ${config}`)),
  ];
}

function drawSizes(state) {
  const entries = state.classes.map(({ name, rows }) => ({
    name,
    value: rows,
    caption: number(rows),
  }));
  const largest = Math.max(...entries.map((entry) => entry.value));
  const share = `${number(state.labelled)} of ${counted(state.rows, "text")} are labelled.`;
  return [bars(entries, largest), hint(`${share} Answers are in `, h("code", {}, state.answers))];
}

/** A card that is drawn again whenever one of the `watched` fields of the state has changed. */
function card(title, draw, watched) {
  const element = h("section.card");
  let drawn = null;

  function update() {
    const current = JSON.stringify(watched.map((field) => shared.state[field]));
    if (current !== drawn) fill(element, h("h2", {}, title), draw(shared.state));
    drawn = current;
  }
  return { element, update };
}

export function progressView() {
  const cards = [
    card("How good is it?", drawEstimate, ["estimate", "measuring"]),
    card("Do more labels help?", drawCurve, ["curve"]),
    card("Make a model", drawRun, ["run"]),
    card("Rows for each class", drawSizes, ["classes", "labelled"]),
  ];
  const elements = cards.map(({ element }) => element);
  const onState = () => cards.forEach(({ update }) => update());
  return { element: h("div.progress", {}, elements), onState };
}
