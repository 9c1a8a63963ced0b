// The dialog that adds a fact or corrects one. What is typed in it outlives a reload and a restart.

import { post } from "./requests.js";
import { byId } from "./web/chat.js";

const TEXTS = ["subject", "relation", "answer", "question", "statement", "prompt"];
const LISTS = ["sentences", "aliases"];

const dialog = byId("editor");
const form = dialog.querySelector("form");
let editing = {};
let draftKey;

function typed() {
  const lines = (name) => form.elements[name].value.split("\n").filter((line) => line.trim());
  return Object.fromEntries([
    ...TEXTS.map((name) => [name, form.elements[name].value]),
    ...LISTS.map((name) => [name, lines(name)]),
    ...(editing.is_passage ? [["answer", form.elements.text.value]] : []),
  ]);
}

/** Opens the dialog on a fact, or on nothing for a new one. */
export function edit(fact = {}) {
  editing = fact;
  for (const name of TEXTS) form.elements[name].value = fact[name] ?? "";
  for (const name of LISTS) form.elements[name].value = (fact[name] ?? []).join("\n");
  form.elements.text.value = fact.answer ?? "";
  for (const part of form.querySelectorAll("fieldset")) part.hidden = part.disabled = (part.name === "passage") !== Boolean(fact.is_passage);
  byId("editor-title").textContent = fact.is_passage ? "Edit the passage" : fact.id ? "Edit the fact" : "Add a fact";
  byId("editor-error").textContent = "";
  Object.assign(byId("editor-cause"), { hidden: !fact.cause, textContent: `It did not take. ${fact.cause}` });
  const quote = byId("editor-passage");
  quote.hidden = !fact.passage && !fact.source;
  quote.firstChild.textContent = fact.passage ?? "";
  quote.lastChild.textContent = fact.source ?? "";
  form.querySelector("details").open = Boolean(fact.id && (fact.cause || !fact.relation));
  dialog.showModal();
  const first = form.elements[fact.is_passage ? "text" : fact.id ? "answer" : "subject"];
  if (!fact.is_passage) first.select();
  first.focus();
}

/** Opens the dialog on what was typed for this overlay and never saved, if anything. */
export function resumeEditing(key) {
  draftKey = key;
  if (!dialog.open && localStorage.getItem(key)) edit(JSON.parse(localStorage.getItem(key)));
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    await post("facts/save", { id: editing.id, ...typed() });
    dialog.close();
  } catch (error) {
    byId("editor-error").textContent = error.message;
  }
});
form.addEventListener("input", () => localStorage.setItem(draftKey, JSON.stringify({ ...editing, ...typed() })));
dialog.addEventListener("close", () => localStorage.removeItem(draftKey));
byId("editor-cancel").addEventListener("click", () => dialog.close());
