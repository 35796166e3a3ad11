// How far the labels go, and the button that runs the pipeline.

import { call, change, shared } from "./api.js";
import { button, counted, empty, fill, h, number } from "./dom.js";

const METRICS = { macro_f1: "Macro-F1", micro_f1: "Micro-F1", accuracy: "Accuracy", f1: "F1", mcc: "MCC" };
const ENOUGH_ROWS = 10;
const points = (value) => String(Math.round(100 * value));

export const figure = ({ metric, value, low, high }) =>
  `${METRICS[metric] ?? metric} ${points(value)} (${points(low)} to ${points(high)})`;

const bars = (rows, most) => h("div.bars", {}, rows.map(([name, value, shown]) => [
  h("span", {}, name), h("progress", { value, max: most || 1, "aria-label": name }), h("span.count", {}, shown)]));

function estimateOf({ estimate, measuring }) {
  if (!estimate && measuring >= ENOUGH_ROWS) return empty("The model is catching up with your answers.");
  if (!estimate) {
    return empty(`It takes ${ENOUGH_ROWS} of the rows that are chosen at random to say. `,
      `You have labelled ${measuring}.`);
  }
  const { metric, value, low, high, rows } = estimate;
  const span = h("span", { style: `left: ${100 * low}%; right: ${100 - 100 * high}%` });
  return [
    h("p.figure", {}, h("strong", {}, points(value)), ` of 100, probably ${points(low)} to ${points(high)}`),
    h("div.range", {}, span, h("i", { style: `left: ${100 * value}%` })),
    h("p.hint", {}, `${METRICS[metric]} on ${counted(rows, "row")} that no model picked, each scored `,
      "as if it were new. The range holds the truth nine times in ten."),
  ];
}

function curveOf({ curve }) {
  if (!curve) return empty("It is too early to say. Go on labelling.");
  return [
    h("p.verdict", {}, curve.verdict),
    bars(curve.rows.map((rows, at) => [counted(rows, "label"), curve.scores[at]]), 1),
    h("p.hint", {}, "The score on your own rows, which are harder than most. Read how it grows, not its height."),
  ];
}

function runOf({ run, name, config }) {
  const start = h("button.primary", { disabled: run.state === "running", onclick: () => change("run", {}) },
    run.state === "idle" ? "Train a model" : run.state === "running" ? "Training…" : "Train again");
  const { gate, model, estimate } = run.result ?? {};
  const report = h("div");
  const show = async () => fill(report, h("iframe", { sandbox: "", title: "Report", srcdoc: await call("report") }));
  return [
    run.state === "idle" && h("p.hint", {}, "This runs the usual pipeline on the labels so far, and you can go on ",
      "labelling. The new model is used only if the gate finds it good enough."),
    run.state === "running" && h("progress", { "aria-label": "Training" }),
    run.state === "failed" && h("p.verdict.failed", {}, "The run failed. Your answers are safe."),
    model && [
      h("p.verdict", {}, `${name}@${model.version} is ${model.champion ? "" : "not "}the champion.`),
      h("p", {}, gate.reason), estimate && h("p", {}, figure(estimate))],
    run.lines?.length && (model ? h("details", {}, h("summary", {}, "Log"), h("pre", {}, run.lines.join("\n")))
      : h("pre", {}, run.lines.slice(-8).join("\n"))),
    h("div.actions", {}, model?.report && button("Show the report", show), start),
    report,
    h("p.hint", {}, "The same from a terminal: ", h("code", {}, `finetide run ${config}`)),
  ];
}

function sizesOf({ classes, labelled, rows, answers }) {
  const most = Math.max(...classes.map((one) => one.rows));
  return [
    bars(classes.map((one) => [one.name, one.rows, number(one.rows)]), most),
    h("p.hint", {}, `${number(labelled)} of ${counted(rows, "text")} are labelled. Answers are in `,
      h("code", {}, answers)),
  ];
}

export function progressView() {
  const parts = [
    ["How good is it?", estimateOf, (state) => [state.estimate, state.measuring]],
    ["Do more labels help?", curveOf, (state) => state.curve],
    ["Make a model", runOf, (state) => state.run],
    ["Rows for each class", sizesOf, (state) => [state.classes, state.labelled]],
  ].map(([title, draw, about]) => ({ title, draw, about, card: h("section.card") }));

  function onState() {
    for (const part of parts) {
      const now = JSON.stringify(part.about(shared.state));
      if (now !== part.drawn) fill(part.card, h("h2", {}, part.title), part.draw(shared.state));
      part.drawn = now;
    }
  }
  return { onState, element: h("div.progress", {}, parts.map((part) => part.card)) };
}
