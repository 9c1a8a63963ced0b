// Joins the panels to the server, which holds all of the state and sends each change as an event.

import { edit, resumeEditing } from "./editor.js";
import { showFacts } from "./facts.js";
import { act, post, showRefusal } from "./requests.js";
import { byId, chatPanel, element, sourceList } from "./web/chat.js";

const MOST_GROUNDS = 3; // that show at first
const PENDING = { waiting: "Waiting for its turn.", reading: "Being read." };

const state = {};
let uploads = Promise.resolve();

const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const isWorking = () => state.activity && state.activity.kind !== "reply";
const isBusy = () => state.activity && state.activity.task !== "Replying"; // a reply may wait for a download

/** The notes and facts behind a reply, each with the passage and the place that it came from. */
function grounds(turn) {
  if (!turn.grounds) return null;
  if (!turn.grounds.length) return !turn.sources.length && element("p", { className: "faint" }, "Nothing in the overlay was read for this.");
  const items = turn.grounds.map(({ id, text, passage, source, said }) =>
    element(
      "li",
      { className: said ? "said" : "" },
      element("span", { className: "text", dir: "auto" }, said && "✓ ", text),
      id && element("button", { type: "button", className: "quiet", ariaLabel: `Edit ${text}`, onclick: () => correct(id) }, "Edit"),
      passage && passage !== text && element("q", { className: "faint", dir: "auto" }, passage),
      source && element("cite", { className: "faint" }, source),
    ),
  );
  const rest = items.splice(MOST_GROUNDS);
  return element(
    "section",
    { className: "grounds", ariaLabel: "Behind this reply" },
    element("h3", {}, "Behind this reply"),
    element("ul", {}, ...items),
    rest.length && element("details", {}, element("summary", { className: "faint" }, `${rest.length} more`), element("ul", {}, ...rest)),
  );
}

function correct(id) {
  const fact = state.facts.find((listed) => listed.id === id && listed.status !== "removed");
  fact ? edit(fact) : showRefusal("That fact is no longer in the list.");
}

const showTurns = chatPanel({
  ask: (question) => act("chat/ask", { question }),
  stop: () => act("cancel"),
  clear: () => act("chat/clear"),
  notes: (turn) => element("div", {}, sourceList(turn), grounds(turn)),
  label: () => (state.store ? "With the overlay and the notes" : "With the overlay"),
});

function showChat() {
  const waitsFor = isWorking() ? "The chat waits for the facts" : state.is_written || state.store ? "" : "Write the facts first";
  byId("message").placeholder = waitsFor || "Ask a question";
  byId("no-turns").textContent = state.is_written
    ? "Ask about a fact, with its subject’s name. The base model’s reply stands beside the overlay’s."
    : "Once the facts are written, ask about them here.";
  if (state.store) byId("no-turns").textContent += " A message that starts “Remember that” is noted, and known at once.";
  showTurns(state.turns, state.activity?.kind === "reply", !waitsFor);
}

function timeLeft(seconds) {
  if (seconds === null) return "";
  if (seconds < 90) return `up to ${Math.max(5, Math.ceil(seconds / 5) * 5)} s left`;
  return seconds < 5400 ? `up to ${Math.ceil(seconds / 60)} min left` : `up to ${(seconds / 3600).toFixed(1)} h left`;
}

/** One button writes, syncs and cancels, so that the keyboard stays on it. */
function showStanding() {
  const [button, bar] = ["write", "progress"].map(byId);
  bar.hidden = !isBusy();
  if (isBusy()) {
    const { task, done, total, seconds_left: left, stopping } = state.activity;
    byId("summary").textContent = stopping ? "Stopping" : task;
    const size = task.startsWith("Downloading") && total && `${Math.round(done / 1e6)} of ${Math.round(total / 1e6)} MB`;
    byId("left").textContent = [size, timeLeft(left)].filter(Boolean).join(", ");
    total ? (bar.value = done / total) : bar.removeAttribute("value");
    Object.assign(button, { textContent: "Cancel", className: "", disabled: false });
    return;
  }
  const having = (status) => state.facts.filter((fact) => fact.status === status).length;
  const listed = state.facts.filter((fact) => fact.status !== "removed");
  const passages = listed.filter((fact) => fact.is_passage).length;
  const facts = listed.length - passages;
  const changes = ["new", "changed", "removed"].filter(having).map((status) => `${having(status)} ${status}`);
  byId("summary").textContent = [facts && count(facts, "fact"), passages && count(passages, "passage")].filter(Boolean).join(", ");
  byId("left").textContent = changes.join(", ") || (state.facts.length ? `all in ${state.overlay}` : "");
  const disabled = !changes.length || Boolean(state.activity);
  if (disabled && document.activeElement === button) byId("message").focus();
  Object.assign(button, { textContent: state.is_written ? "Sync" : "Write", className: "primary", disabled });
}

/** Shows each file that was added with what came of it, and then how the last action ended. */
function showNotices() {
  const entry = (kind, name, text, warnings) =>
    element(
      "li",
      { className: `notice ${kind}` },
      element("p", {}, name && element("b", {}, `${name}: `), text),
      warnings.length && element("ul", {}, ...warnings.map((warning) => element("li", {}, warning))),
    );
  const entries = state.files.map((file) => entry(`file ${file.status}`, file.name, PENDING[file.status] ?? file.text, file.warnings));
  if (state.notice) entries.push(entry(state.notice.kind, "", state.notice.text, state.notice.warnings));
  byId("notices").hidden = !entries.length;
  byId("notices").querySelector("ol").replaceChildren(...entries);
  byId("dismiss").hidden = !state.notice && state.files.every((file) => file.status in PENDING);
}

/** Sends the files in their order. The server reads each in its turn, so they outlive a reload. */
function addFiles(files) {
  showPanel("facts");
  showRefusal("");
  for (const file of files) {
    uploads = uploads
      .then(() => {
        if (file.size > state.max_file_bytes) throw new Error(`The page takes files of up to ${state.max_file_bytes >> 20} MiB. Split it.`);
        return post(`files?name=${encodeURIComponent(file.name)}`, file);
      })
      .catch((error) => showRefusal(`${byId("refusal").firstChild.textContent}\n${file.name} was not added. ${error.message}`.trim()));
  }
}

function showPanel(name) {
  document.body.dataset.tab = name;
  sessionStorage.setItem("panel", name);
  for (const tab of document.querySelectorAll("nav button")) tab.ariaPressed = String(tab.value === name);
  byId("turns").lastChild?.scrollIntoView(false);
}

const events = new EventSource("api/events");
events.addEventListener("error", () => (byId("offline").hidden = false));
events.addEventListener("message", ({ data }) => {
  const changed = JSON.parse(data);
  Object.assign(state, changed);
  byId("offline").hidden = true;
  byId("about").textContent = [state.model, state.overlay, state.store].filter(Boolean).join(" + ");
  byId("undo").hidden = !state.can_undo;
  if ("facts" in changed) showFacts(state.facts);
  if ("draft_key" in changed) resumeEditing(state.draft_key);
  if ("notice" in changed || "files" in changed) showNotices();
  showStanding();
  showChat();
});

byId("write").addEventListener("click", (event) => {
  if (event.detail > 1) return;
  act(isBusy() ? "cancel" : "write");
});
byId("undo").addEventListener("click", () => act("undo"));
byId("dismiss").addEventListener("click", () => act("dismiss"));
byId("choose").addEventListener("click", () => byId("file").click());
byId("file").addEventListener("change", ({ target }) => {
  addFiles([...target.files]);
  target.value = "";
});
for (const tab of document.querySelectorAll("nav button")) tab.addEventListener("click", () => showPanel(tab.value));
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", type === "dragover");
    if (type === "drop") addFiles([...event.dataTransfer.files]);
  });
}
showPanel(sessionStorage.getItem("panel") ?? "facts");
