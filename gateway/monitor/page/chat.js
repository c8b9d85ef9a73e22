// A conversation with the language model, through the same API that chat apps use.

import { byId, element, say } from "./dom.js";
import { call } from "./server.js";

let model = "";
let messages = [];
let answering = null; // Aborts the answer that is being written.

/** Another model starts another conversation. */
export function chatWith(name) {
  if (name !== model) startOver();
  model = name;
}

function startOver() {
  answering?.abort();
  messages = [];
  byId("turns").replaceChildren();
  say(byId("chat-error"), "");
}

function addTurn(role, text) {
  const turn = element("li", role, text);
  byId("turns").append(turn);
  turn.scrollIntoView({ block: "nearest" });
  return turn;
}

/** Yields the record of each server-sent event. */
async function* records(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("the answer broke off.");
    const events = (rest + value).split("\n\n");
    rest = events.pop();
    for (const event of events.filter((each) => each.startsWith("data: "))) {
      if (event === "data: [DONE]") return;
      yield JSON.parse(event.slice("data: ".length));
    }
  }
}

async function write(turn, asked, signal) {
  const body = JSON.stringify({ model, messages: asked, stream: true });
  const response = await call("v1/chat/completions", { method: "POST", body, signal });
  const turns = byId("turns");
  for await (const record of records(response)) {
    if (record.error) throw new Error(record.error.message);
    const [{ delta, finish_reason: reason }] = record.choices;
    const follows = turns.scrollHeight - turns.scrollTop - turns.clientHeight < 40;
    turn.append(delta.content ?? "");
    if (follows) turns.scrollTop = turns.scrollHeight;
    if (reason === "length") throw new Error("the context is full. Start a new chat.");
  }
}

async function ask(text) {
  const earlier = messages;
  const asked = [...earlier, { role: "user", content: text }];
  const [question, answer] = [addTurn("user", text), addTurn("assistant writing", "")];
  const { signal } = (answering = new AbortController());
  showButtons();
  say(byId("chat-error"), "");
  await write(answer, asked, signal).catch((error) => {
    if (!signal.aborted) say(byId("chat-error"), `No whole answer: ${error.message}`);
  });
  answering = null;
  showButtons();
  answer.classList.remove("writing");
  if (messages !== earlier) return;
  if (answer.textContent) {
    messages = [...asked, { role: "assistant", content: answer.textContent }];
  } else {
    question.remove();
    answer.remove();
    byId("message").value ||= text;
  }
}

function showButtons() {
  byId("send").hidden = Boolean(answering);
  byId("stop").hidden = !answering;
}

byId("compose").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = byId("message").value.trim();
  if (!text || answering) return;
  byId("message").value = "";
  ask(text);
});
byId("message").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("compose").requestSubmit();
});
byId("stop").addEventListener("click", () => {
  answering?.abort();
  byId("message").focus();
});
byId("new-chat").addEventListener("click", startOver);
