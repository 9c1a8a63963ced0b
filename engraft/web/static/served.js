// The chat of an OpenAI-compatible server. It follows chat.js in one script, and keeps its turns in the browser's tab.

let turns = JSON.parse(sessionStorage.getItem("turns") ?? "[]");
let running = null;
let hasOverlays = false;

async function request(route, body, signal) {
  const key = byId("key").value.trim();
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(route, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  if (response.ok) return response;
  if (response.status === 401) {
    byId("key").hidden = false;
    throw new Error("This server needs its API key. Give it above, and ask again.");
  }
  const refusal = await response.json().catch(() => null);
  throw new Error(refusal?.error?.message ?? `The server answered ${response.status}.`);
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: {")) yield JSON.parse(line.slice("data: ".length));
  }
}

/** Streams one side of the last turn. Each side has its own history. */
async function complete(side) {
  const turn = turns.at(-1);
  const messages = turns
    .slice(0, -1)
    .filter((earlier) => earlier[side])
    .flatMap((earlier) => [
      { role: "user", content: earlier.question },
      { role: "assistant", content: earlier[side] },
    ]);
  const body = {
    messages: [...messages, { role: "user", content: turn.question }],
    stream: true,
    temperature: 0,
    max_tokens: 1024,
    chat_template_kwargs: { enable_thinking: false },
    ...(side === "base" && { engram_overlays: [] }),
  };
  for await (const event of events(await request("v1/chat/completions", body, running.signal))) {
    if (event.error) throw new Error(event.error.message);
    if (side === "overlay" && event.sources) turn.sources = event.sources;
    turn[side] += event.choices[0]?.delta.content ?? "";
    if (event.choices[0]?.finish_reason === "length") turn[side] += " …";
    draw();
  }
}

async function ask(question) {
  const turn = { question, overlay: "", base: hasOverlays && byId("compare").checked ? "" : null };
  turns.push(turn);
  running = new AbortController();
  draw();
  const sides = turn.base === null ? ["overlay"] : ["overlay", "base"];
  const failure = (await Promise.allSettled(sides.map(complete))).find((result) => result.reason)?.reason;
  if (failure && !running.signal.aborted) {
    turn.error = failure instanceof TypeError ? "The server does not answer. Is it still running?" : failure.message;
  }
  running = null;
  draw();
}

function draw() {
  show(turns, running !== null);
  sessionStorage.setItem("turns", JSON.stringify(turns));
}

/** A server with a memory store has no overlays to list, and no base model to compare with. */
async function describeServer() {
  const listed = (route) => request(route).then((response) => response.json(), () => null);
  const [models, overlays] = await Promise.all(["v1/models", "engram-overlays"].map(listed));
  const paths = [models?.data[0].id, ...(overlays ?? []).map((overlay) => overlay.path)].filter(Boolean);
  byId("about").textContent = paths.map((path) => path.split("/").pop()).join(" + ");
  hasOverlays = overlays?.length > 0;
  byId("comparing").hidden = !hasOverlays;
}

const show = chatPanel({
  ask,
  notes: sourceList,
  stop: () => running.abort(),
  clear() {
    turns = [];
    draw();
  },
  label: () => (hasOverlays ? "With the overlay" : "Reply"),
});
byId("key").addEventListener("change", describeServer);
await describeServer();
draw();
