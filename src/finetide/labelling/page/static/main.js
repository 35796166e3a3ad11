// The frame: which view shows, the keys, and what the server last said.

import { changes, refresh, shared, who } from "./api.js";
import { checkView } from "./check.js";
import { classesView } from "./classes.js";
import { $, ask, field, fill, number } from "./dom.js";
import { findView } from "./find.js";
import { labelView } from "./label.js";
import { progressView } from "./progress.js";

const VIEWS = {
  label: labelView,
  find: findView,
  check: checkView,
  classes: classesView,
  progress: progressView,
};
const POLL_MS = 1000;
const LOOPBACK = ["127.0.0.1", "localhost", "[::1]"];

// A view has its `element`, and may have `focus`, `onState` and `onKey`.
let view = null;

function route() {
  const wanted = location.hash.slice(1);
  const name = Object.hasOwn(VIEWS, wanted) ? wanted : "label";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  }
  view = VIEWS[name]();
  fill($("main"), view.element);
  (view.focus || $("main")).focus({ preventScroll: true });
  view.onState?.();
}

function notify(words) {
  if ($("#notice").textContent !== words) $("#notice").textContent = words;
  $("#notice").hidden = !words;
}

function drawFrame({ name, read, rows, suspects, problems, notice }) {
  document.title = `${name} · finetide`;
  $("#name").textContent = name;
  $("#who").textContent = who();
  Object.assign($("#suspects"), { hidden: !suspects, textContent: suspects });
  $("#reading").hidden = read === rows;
  Object.assign($("#reading progress"), { max: rows, value: read });
  $("#reading span").textContent = `Read ${number(read)} of ${number(rows)} texts`;
  notify([...problems, notice].join(" ").trim());
}

changes.addEventListener("state", () => {
  drawFrame(shared.state);
  if (view) {
    view.onState?.();
    return;
  }
  // From another machine, the server's own user is probably not who is labelling.
  if (!localStorage.who && !LOOPBACK.includes(location.hostname)) askName();
  route();
});

addEventListener("hashchange", () => shared.state && route());

// The second click of a double click would land on whatever the first has put there.
addEventListener(
  "click",
  (event) => {
    if (event.detail > 1 && event.target.closest("button")) {
      event.stopPropagation();
      event.preventDefault();
    }
  },
  { capture: true },
);

addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault();
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target.closest("dialog") || $("dialog[open]") || !$("#trouble").hidden) return;
  if (view?.onKey?.(event)) event.preventDefault();
});

async function askName() {
  const fields = [field("Name", { name: "name", value: who(), required: true })];
  const values = await ask("Your name is saved with each answer.", { yes: "Save", fields });
  if (!values) return;
  localStorage.who = values.name.trim();
  $("#who").textContent = localStorage.who;
}
$("#who").onclick = askName;

async function poll() {
  await refresh().catch((error) => notify(error.message));
  setTimeout(poll, POLL_MS);
}
poll();
