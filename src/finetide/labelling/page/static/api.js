// Talking to the server. Nothing moves on until it says that an answer is on disk.

import { $, ask, button, field, fill, h, hint, option } from "./dom.js";

const SLOW_MS = 1500; // after which the page says that a change is still being saved

// `state` is what the server last said. `history` has this tab's answers and skips, for Undo.
export const shared = { state: null, history: [] };
export const changes = new EventTarget();
export const who = () => localStorage.who || shared.state.user;

// A reload keeps the tab's name, and so its row. A duplicated tab finds none, and gets its own.
export const tab = sessionStorage.tab || Math.random().toString(36).slice(2);
delete sessionStorage.tab;
addEventListener("pagehide", () => {
  sessionStorage.tab = tab;
});

/** These classes by the names that they have now. One that was removed is left out. */
export function named(labels) {
  const known = new Set(shared.state.classes.map(({ name }) => name));
  const renames = new Map(shared.state.renames);
  const names = [...labels].map((name) => (known.has(name) ? name : renames.get(name)));
  return [...new Set(names)].filter((name) => known.has(name));
}

/** Gets a route's reply, or posts `body` to it. An error's message is meant for the person. */
export async function call(path, body) {
  const headers = { "Content-Type": "application/json" };
  const request = { method: body ? "POST" : "GET", body: JSON.stringify(body), headers };
  const response = await fetch(`api/${path}`, request).catch(() => {
    throw new Error("finetide does not answer. If it has stopped, start it again.");
  });
  const reply = await response.json().catch(() => null);
  if (response.ok) return reply;

  const isExplained = typeof reply?.detail === "string" && reply.detail;
  const error = new Error(
    isExplained ? reply.detail : `The server refused it (${response.status}).`,
  );
  error.isQuestion = response.status === 409;
  error.isRefusal = response.status === 422;
  throw error;
}

export async function refresh() {
  shared.state = await call("state");
  changes.dispatchEvent(new Event("state"));
}

let giveUp = () => {}; // closes the banner about a change that was not saved

let slowSaves = 0;

async function save(path, body) {
  let isSlow = false;
  const timer = setTimeout(() => {
    isSlow = true;
    slowSaves += 1;
    $("#slow").hidden = false;
  }, SLOW_MS);
  try {
    return await call(path, body);
  } finally {
    clearTimeout(timer);
    if (isSlow) slowSaves -= 1;
    $("#slow").hidden = !slowSaves;
  }
}

/**
 * Resolves to the server's reply, or to null if the change was not made.
 * `onRefusal` is for a caller that lets the person mend it. It gets the server's reason, if any.
 */
export async function change(path, body, onRefusal = null) {
  giveUp();
  try {
    const reply = await save(path, body);
    refresh().catch(() => {});
    return reply ?? true;
  } catch (error) {
    if (error.isQuestion) {
      const insists = await ask(error.message, { no: "No" });
      if (insists) return change(path, { ...body, insist: true }, onRefusal);
      onRefusal?.("");
      return null;
    }
    if (error.isRefusal && onRefusal) {
      onRefusal(error.message);
      return null;
    }
    const retries = await offerRetry(error.message);
    return retries ? change(path, body, onRefusal) : null;
  }
}

function offerRetry(cause) {
  const banner = $("#trouble");
  return new Promise((resolve) => {
    const end = (again) => {
      banner.hidden = true;
      resolve(again);
    };
    giveUp = () => end(false);
    const retry = button("Try again", () => end(true), "primary");
    const message = h("p", {}, h("strong", {}, "Not saved. "), cause);
    fill(banner, message, retry, button("Close", giveUp));
    banner.hidden = false;
    retry.focus();
  });
}

/** Gives these rows their labels. `suggestion` says that the model's doubt has been looked at. */
export async function answer(rows, labels, suggestion = null) {
  const answers = rows.map((row) => ({
    id: row.id,
    labels,
    was: row.labels && named(row.labels),
    suggestion,
    reason: row.reason ?? "",
  }));
  const isSaved = await change("answers", { answers, by: who() });
  if (isSaved) shared.history.push({ rows, labels });
  return isSaved;
}

/** Takes back the last answer or skip, and gives it. */
export async function undo() {
  const last = shared.history.at(-1);
  if (!last) return null;
  const isSkip = !last.labels;
  const isUndone = await (isSkip ? undoSkip(last) : undoAnswer(last));
  return isUndone ? shared.history.pop() : null;
}

function undoSkip({ rows }) {
  return change("unskip", { ids: rows.map((row) => row.id) });
}

function undoAnswer({ rows, labels }) {
  // A row that someone had answered gets that answer again. Any other has its answer withdrawn.
  const answers = rows.map((row) => ({
    id: row.id,
    labels: row.by ? named(row.labels) : null,
    was: named(labels),
  }));
  return change("answers", { answers, by: who() });
}

/** Asks for a class's name and description, and gives the name that it then has. */
export async function editClass(old = null, { name = "", description = "" } = {}, refusal = "") {
  const nameInput = { name: "name", value: name, required: true, autocomplete: "off" };
  if (old) nameInput.list = "names";
  const descriptionInput = { name: "description", value: description, autocomplete: "off" };
  const names = shared.state.classes.map((known) => option(known.name));
  const fields = [
    field("Name", nameInput),
    refusal && h("p.refusal", { role: "alert" }, refusal),
    field("Description or typical words", descriptionInput),
    h("datalist", { id: "names" }, names),
    old && hint("To merge it into another class, give it that one's name."),
  ];

  const values = await ask(old ? `Change “${old}”` : "A new class", { yes: "Save", fields });
  if (!values) return null;
  let reason = null;
  const reply = await change("classes", { ...values, old }, (words) => {
    reason = words;
  });
  if (reason !== null) return editClass(old, values, reason); // with what was typed
  if (!reply) return null;
  await refresh();
  return reply.name;
}
