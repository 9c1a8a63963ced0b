// Joins the panels to the server, which holds all of the state and sends each change as an event.

import { edit } from "./editor.js";
import { showFacts } from "./facts.js";
import { act, showRefusal } from "./requests.js";
import { byId, chatPanel, element, sourceList } from "./web/chat.js";

const MOST_TOUCHED = 6;

const state = {};
const waitingFiles = [];
let sendingFile = false;

const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const names = (files) => files.map((file) => file.name).join(", ");
const isWorking = () => state.activity && state.activity.kind !== "reply";

/** The facts whose entries a question read. Those whose answer is in the reply come first. */
function touchedFacts(turn) {
  if (!turn.touched) return null;
  if (!turn.touched.length) return element("p", { className: "faint" }, "This message touched no fact.");
  const subjects = new Set(turn.touched.map((fact) => fact.subject));
  const chips = turn.touched.map((fact) =>
    element(
      "button",
      { type: "button", className: fact.said ? "said" : fact.weak ? "weak" : "", onclick: () => correct(fact.id) },
      fact.said && "✓ ",
      subjects.size > 1 && `${fact.subject}, `,
      `${fact.cue}${/[.?]$/.test(fact.cue) ? "" : ":"} ${fact.answer}`,
      fact.weak && " (did not take)",
    ),
  );
  const rest = chips.splice(MOST_TOUCHED);
  const more = element("button", { type: "button", className: "quiet" }, `${rest.length} more`);
  more.addEventListener("click", () => {
    more.replaceWith(...rest);
    rest[0].focus();
  });
  const title = subjects.size > 1 ? "Facts touched:" : `Facts touched, of ${[...subjects][0]}:`;
  return element("p", { className: "touched" }, element("span", { className: "faint" }, title), ...chips, rest.length && more);
}

function correct(id) {
  const fact = state.facts.find((listed) => listed.id === id && listed.status !== "removed");
  fact ? edit(fact) : showRefusal("That fact is no longer in the list.");
}

const showTurns = chatPanel({
  ask: (question) => act("chat/ask", { question }),
  stop: () => act("cancel"),
  clear: () => act("chat/clear"),
  notes: (turn) => sourceList(turn) || touchedFacts(turn),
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
  bar.hidden = !isWorking();
  if (isWorking()) {
    const { task, done, total, seconds_left: left, stopping } = state.activity;
    byId("summary").textContent = stopping ? "Stopping" : task;
    byId("left").textContent = timeLeft(left);
    total ? (bar.value = done / total) : bar.removeAttribute("value");
    Object.assign(button, { textContent: "Cancel", className: "", disabled: false });
    return;
  }
  const having = (status) => state.facts.filter((fact) => fact.status === status).length;
  const changes = ["new", "changed", "removed"].filter(having).map((status) => `${having(status)} ${status}`);
  byId("summary").textContent = count(state.facts.length - having("removed"), "fact");
  byId("left").textContent = changes.join(", ") || (state.facts.length ? `all in ${state.overlay}` : "");
  if (waitingFiles.length) byId("left").textContent = `Close the notice to go on with ${names(waitingFiles)}.`;
  const disabled = !changes.length || Boolean(state.activity);
  if (disabled && document.activeElement === button) byId("message").focus();
  Object.assign(button, { textContent: state.is_written ? "Sync" : "Write", className: "primary", disabled });
}

function showNotice() {
  const { text = "", kind, remarks = [] } = state.notice ?? {};
  const notice = Object.assign(byId("notice"), { hidden: !text, className: `notice ${kind}` });
  notice.querySelector("p").textContent = text;
  notice.querySelector("ul").replaceChildren(...remarks.map((remark) => element("li", {}, remark)));
}

/** Files are read one at a time. The rest wait behind one that is refused or remarked on, until its notice is closed. */
async function sendNextFile(evenSo = false) {
  const isHeld = !evenSo && state.notice && state.notice.kind !== "done";
  if (sendingFile || state.activity || isHeld || !waitingFiles.length) return;
  const file = waitingFiles.shift();
  sendingFile = true;
  if (await act(`files?name=${encodeURIComponent(file.name)}`, file)) return; // its first event lets the next one go
  sendingFile = false;
  showRefusal(`${byId("refusal").firstChild.textContent} Not added: ${names([file, ...waitingFiles.splice(0)])}.`);
}

function addFiles(files) {
  showPanel("facts");
  const tooLarge = files.filter((file) => file.size > state.max_file_bytes);
  if (tooLarge.length) {
    const limit = `${state.max_file_bytes >> 20} MiB`;
    return showRefusal(`Nothing was added, since the page takes files of up to ${limit}. Split ${names(tooLarge)}.`);
  }
  waitingFiles.push(...files);
  sendNextFile(true);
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
  if ("notice" in changed) showNotice();
  if (state.activity || "notice" in changed) sendingFile = false;
  showStanding();
  showChat();
  sendNextFile();
});

byId("write").addEventListener("click", (event) => {
  if (event.detail > 1) return;
  if (isWorking()) waitingFiles.length = 0;
  act(isWorking() ? "cancel" : "write");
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
