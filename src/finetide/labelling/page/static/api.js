// Talking to the server. Nothing moves on until it says that an answer is on disk.

import { $, ask, button, field, fill, h } from "./dom.js";

export const shared = { state: null, history: [] };
export const changes = new EventTarget();
export const who = () => localStorage.who || shared.state.user;

// A reload keeps the tab's name, and so its row. A duplicated tab finds none, and gets its own.
export const tab = sessionStorage.tab || Math.random().toString(36).slice(2);
delete sessionStorage.tab;
addEventListener("pagehide", () => (sessionStorage.tab = tab));

/** These classes by the names that they have now. One that was removed is left out. */
export function named(labels) {
  const known = new Set(shared.state.classes.map(({ name }) => name));
  const renames = new Map(shared.state.renames);
  const names = [...labels].map((name) => (known.has(name) ? name : renames.get(name)));
  return [...new Set(names)].filter((name) => known.has(name));
}

export async function call(path, body) {
  const headers = { "Content-Type": "application/json" };
  const request = { method: body ? "POST" : "GET", body: JSON.stringify(body), headers };
  const response = await fetch(`api/${path}`, request).catch(() => {
    throw new Error("finetide does not answer. If it has stopped, start it again.");
  });
  const found = await response.json().catch(() => null);
  if (response.ok) return found;
  const detail = typeof found?.detail === "string" && found.detail;
  const message = detail || `The server refused it (${response.status}).`;
  throw Object.assign(new Error(message), { isQuestion: response.status === 409 });
}

export async function refresh() {
  shared.state = await call("state");
  changes.dispatchEvent(new Event("state"));
}

let giveUp = () => {};

/** Resolves to the server's reply, or to null if the change was not made. */
export async function change(path, body) {
  giveUp();
  try {
    const reply = await call(path, body);
    refresh().catch(() => {});
    return reply ?? true;
  } catch (error) {
    if (error.isQuestion) {
      return (await ask(error.message, { no: "No" })) && change(path, { ...body, insist: true });
    }
    return (await tryAgain(error.message)) ? change(path, body) : null;
  }
}

function tryAgain(cause) {
  const banner = $("#trouble");
  return new Promise((resolve) => {
    const end = (again) => {
      banner.hidden = true;
      resolve(again);
    };
    giveUp = () => end(false);
    const retry = button("Try again", () => end(true), "primary");
    fill(banner, h("p", {}, h("strong", {}, "Not saved. "), cause), retry, button("Close", giveUp));
    banner.hidden = false;
    retry.focus();
  });
}

/** Gives these rows their labels. `suggestion` says that the model's doubt has been looked at. */
export async function answer(rows, labels, suggestion = null) {
  const answers = rows.map(({ id, reason, labels: was }) =>
    ({ id, labels, was: was && named(was), suggestion, reason: reason ?? "" }));
  const isSaved = await change("answers", { answers, by: who() });
  if (isSaved) shared.history.push({ rows, labels });
  return isSaved;
}

/** Takes back the last answer or skip, and gives it. */
export async function undo() {
  const last = shared.history.at(-1);
  if (!last) return null;
  const isUndone = last.labels
    ? await change("answers", { by: who(), answers: last.rows.map(({ id, by, labels }) =>
      ({ id, labels: by ? named(labels) : null, was: named(last.labels) })) })
    : await change("unskip", { ids: last.rows.map(({ id }) => id) });
  return isUndone && shared.history.pop();
}

/** Asks for a class's name and description, and gives the name that it then has. */
export async function editClass(old = null, { name = "", description = "" } = {}) {
  const names = shared.state.classes.map((one) => h("option", { value: one.name }));
  const fields = [
    field("Name", { name: "name", value: name, required: true, autocomplete: "off",
      ...(old && { list: "names" }) }),
    field("Description or typical words", { name: "description", value: description,
      autocomplete: "off" }),
    h("datalist", { id: "names" }, names),
    old && h("p.hint", {}, "To merge it into another class, give it that one's name."),
  ];
  const given = await ask(old ? `Change “${old}”` : "A new class", { yes: "Save", fields });
  const reply = given && (await change("classes", { ...given, old }));
  if (reply) await refresh();
  return reply?.name;
}
