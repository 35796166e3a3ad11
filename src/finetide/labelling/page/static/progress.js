// How far the labels go, and the button that runs the pipeline.

import { call, change, shared } from "./api.js";
import { button, counted, empty, fill, h, hint, number } from "./dom.js";

const RUN_BUTTONS = {
  idle: "Train a model",
  running: "Training…",
  failed: "Train again",
  done: "Train again",
};
const ENOUGH_ROWS = 10; // chosen at random, for an estimate
const LAST_LINES = 8; // of the log, while there is no result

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

  const { value, low, high, rows, figure, span, predicate } = estimate;
  const place = (share) => 100 * Math.max(share, 0); // a correlation may be negative
  const range = h("span", { style: `left: ${place(low)}%; right: ${100 - place(high)}%` });
  const marker = h("i", { style: `left: ${place(value)}%` });
  const caution = `This rests on only ${counted(rows, "random row")}, so it may be far off.`;
  return [
    h("p.figure", {}, h("strong", {}, figure), ` probably ${span}`),
    h("div.range", {}, range, marker),
    estimate.has_too_few_rows && h("p.caution", {}, caution),
    hint(
      `The page's own quick model ${predicate} on ${counted(rows, "row")} that no model picked, `,
      "each scored as if it were new. The range holds the truth nine times in ten.",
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

function drawOutcome({ state, lines = [], cause }) {
  if (state === "running") {
    return [
      h("progress", { "aria-label": "Training" }),
      lines.length && h("pre", {}, lines.slice(-LAST_LINES).join("\n")),
    ];
  }
  if (state === "failed") {
    return [h("p.verdict.failed", {}, "The run failed. Your answers are safe."), h("p", {}, cause)];
  }
  const log = h("details", {}, h("summary", {}, "Log"), h("pre", {}, lines.join("\n")));
  return [
    hint(
      "Training runs the usual pipeline on the labels so far, and you can go on ",
      "labelling. The new model is used only if the gate finds it good enough.",
    ),
    lines.length && log,
  ];
}

function drawModel({ version, champion, headline, takeover, verdict, has_report: hasReport }) {
  const report = h("div");
  const showReport = () =>
    call(`report?version=${version}`).then(
      (srcdoc) => fill(report, h("iframe", { sandbox: "", title: "Report", srcdoc })),
      (error) => fill(report, empty(error.message)),
    );

  const standing = `${shared.state.name}@${version} is ${champion ? "" : "not "}the champion.`;
  return h(
    "div.model",
    {},
    h(champion ? "p.verdict" : "p.verdict.waiting", {}, standing),
    headline && h("p", {}, headline),
    takeover && h("p", {}, takeover),
    verdict && h("p", {}, verdict),
    hasReport && button("Show the report", showReport),
    report,
  );
}

/** The registry is slow to ask, so it is asked when this view opens and when a run ends. */
function modelsCard() {
  const models = h("div", {}, hint("Looking for a trained model…"));
  const training = h("div");
  let drawn = null;
  let hasAsked = false;

  function loadModels() {
    hasAsked = true;
    call("models").then(
      (found) => fill(models, found.map(drawModel)),
      (error) => fill(models, h("p", {}, `The trained models cannot be shown. ${error.message}`)),
    );
  }

  function update() {
    const { run, config } = shared.state;
    if (JSON.stringify(run) === drawn) return;
    drawn = JSON.stringify(run);
    if (!hasAsked || run.state !== "running") loadModels();

    const start = button(RUN_BUTTONS[run.state], () => change("run", {}), "primary");
    start.disabled = run.state === "running";
    const command = hint("The same from a terminal: ", h("code", {}, `finetide run ${config}`));
    fill(training, drawOutcome(run), h("div.actions", {}, start), command);
  }
  return { element: h("section.card", {}, h("h2", {}, "Your model"), models, training), update };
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
    modelsCard(),
    card("How good are the suggestions?", drawEstimate, ["estimate", "measuring"]),
    card("Do more labels help?", drawCurve, ["curve"]),
    card("Rows for each class", drawSizes, ["classes", "labelled"]),
  ];
  const elements = cards.map(({ element }) => element);
  const onState = () => cards.forEach(({ update }) => update());
  return { element: h("div.progress", {}, elements), onState };
}
