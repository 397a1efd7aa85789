// The chat. Each text is shown as a text node, so none of it can become markup.

import {completionEvents} from "./api.js";
import {$, showLatency} from "./view.js";

const SPEAKERS = {user: "You", assistant: "Model"};
const NEAR_THE_END_PX = 40;

/** The finished turns, as the server takes them. */
let history = [];
/** Aborts the reply that is being written, or is null. */
let writing = null;
let frame = 0;

function addTurn(role, text = "") {
  const turn = $("turn").content.firstElementChild.cloneNode(true);
  turn.className = role;
  turn.querySelector("h3").textContent = SPEAKERS[role];
  turn.querySelector(".text").textContent = text;
  $("turns").append(turn);
  $("turns").scrollTop = $("turns").scrollHeight;
  return turn;
}

/** Follows the text, unless the reader has scrolled back. It measures once a frame, since that lays the text out. */
function follow() {
  if (frame) return;
  const turns = $("turns");
  const follows = turns.scrollHeight - turns.scrollTop - turns.clientHeight < NEAR_THE_END_PX;
  frame = requestAnimationFrame(() => {
    frame = 0;
    if (follows) turns.scrollTop = turns.scrollHeight;
  });
}

function extend(turn, {content, reasoning_content: reasoning}) {
  follow();
  if (reasoning) {
    turn.querySelector("details").hidden = false;
    turn.querySelector(".reasoning").append(reasoning);
  }
  if (content) turn.querySelector(".text").append(content);
}

async function receive(turn, messages, signal) {
  const body = {messages, n: 1, stream: true, stream_options: {include_usage: true}};
  const start = performance.now();
  let firstMs;
  for await (const event of completionEvents("v1/chat/completions", body, signal)) {
    firstMs ??= performance.now() - start;
    const [choice] = event.choices;
    if (choice) extend(turn, choice.delta);
    if (choice?.finish_reason === "length") turn.querySelector(".note").textContent = "Cut off at the limit";
    if (event.usage) showLatency(firstMs, performance.now() - start, event.usage);
  }
}

function setWriting(request) {
  writing = request;
  $("send").disabled = $("turns").ariaBusy = Boolean(request);
  $("halt").disabled = !request;
}

async function send(showFailure) {
  const content = $("message").value;
  if (writing || !content.trim()) return;
  // "New chat" replaces the array, so a reply that it cut short cannot join the next conversation.
  const turns = history;
  const question = {role: "user", content};
  const system = $("system").value.trim() ? [{role: "system", content: $("system").value}] : [];
  const [asked, answered] = [addTurn("user", content), addTurn("assistant")];
  const request = new AbortController();
  $("message").value = $("error").textContent = "";
  setWriting(request);
  let isComplete = false;
  try {
    await receive(answered, [...system, ...turns, question], request.signal);
    isComplete = true;
  } catch (error) {
    if (!request.signal.aborted) showFailure(error);
    answered.querySelector(".note").textContent = "Stopped";
  }
  setWriting(null);
  $("message").focus();

  const [text, reasoning] = [".text", ".reasoning"].map((part) => answered.querySelector(part).textContent);
  if (isComplete || text || reasoning) {
    turns.push(question, {role: "assistant", content: text, reasoning_content: reasoning});
  } else if (turns === history) {
    // Nothing came, so the question goes back to where it can be sent again.
    asked.remove();
    answered.remove();
    $("message").value = [content, $("message").value].filter(Boolean).join("\n");
  }
}

export function startChat(showFailure) {
  $("compose").addEventListener("submit", (event) => {
    event.preventDefault();
    send(showFailure);
  });
  $("message").addEventListener("keydown", (event) => {
    if (event.isComposing) return;
    if (event.key === "Escape") writing?.abort();
    if (event.key !== "Enter" || event.shiftKey) return;
    event.preventDefault();
    send(showFailure);
  });
  $("halt").addEventListener("click", () => writing?.abort());
  $("forget").addEventListener("click", () => {
    writing?.abort();
    history = [];
    $("turns").replaceChildren();
    $("error").textContent = "";
    $("message").focus();
  });
}
