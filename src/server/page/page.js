// All that the server sends is shown through textContent, so none of it can become markup.

import {apiKey, call, completionEvents, useKey} from "./api.js";
import {startChat} from "./chat.js";
import {$, showLatency} from "./view.js";

const TYPING_PAUSE_MS = 120;
const RECONNECT_MS = 1000;
// A chat model ends its code with a Markdown fence.
const STOP_STRINGS = {block: ["\n\n", "\n```"], line: ["\n"], none: []};

const code = $("code");
const isChatting = () => location.hash === "#chat";
const focusInput = () => $(isChatting() ? "message" : "code").focus();

// ---- The server

/** What a ready server has said of itself, or null. */
let health = null;
let reconnectTimer;

function showServer(state, model, device = "") {
  $("server").dataset.state = state;
  $("model").textContent = model;
  $("device").textContent = device;
}

/** Of several models, the editor and the chat may each get another. */
function showModel() {
  const name = isChatting() ? health.chat_model : health.model;
  const {model, device, tier, dtype, quantize} = health.models.find((each) => each.model === name) ?? health;
  showServer("ready", model, [device, tier, quantize === "none" ? dtype : quantize].join(" · "));
}

/** Asks what the server runs, until it is ready or wants a key, and then for a first suggestion. */
async function connect() {
  clearTimeout(reconnectTimer);
  health = null;
  try {
    // Unlike /health, this needs the key.
    await call("v1/models");
    health = await (await call("health")).json();
    showModel();
    $("error").textContent = "";
    if (!$("key-form").hidden) focusInput();
    $("key-form").hidden = true;
    suggest();
  } catch (error) {
    if (error.status === 401) return askForKey();
    if (error.status === 503) showServer("waiting", "Not ready", error.message);
    else showServer("down", "Not connected", error.message);
    reconnectTimer = setTimeout(connect, RECONNECT_MS);
  }
}

function showFailure(error) {
  $("error").textContent = error.message;
  if (error.status === 0 || error.status === 401) connect();
}

function askForKey() {
  showServer("waiting", "Key needed");
  $("error").textContent = apiKey ? "The server refused this key." : "";
  $("key-form").hidden = false;
  $("key").focus();
  $("key").select();
}

// ---- The editor

/** What the model has written so far between `prefix` and `suffix`, or null. It outlives its request. */
let suggestion = null;
let pauseTimer;

/** What the user has typed at the suggestion's place since it was asked for, or null after any other change. */
function typedSince({prefix, suffix}) {
  const {value, selectionStart: caret, selectionEnd} = code;
  const inPlace = caret === selectionEnd && value.slice(caret) === suffix && value.slice(0, caret).startsWith(prefix);
  return inPlace ? value.slice(prefix.length, caret) : null;
}

/** The part of the suggestion that is still to be typed, or null where the user has gone another way. */
function remainder() {
  const typed = suggestion && typedSince(suggestion);
  return typed !== null && suggestion.text.startsWith(typed) ? suggestion.text.slice(typed.length) : null;
}

const lineBreaksIn = (text) => text.split("\n").length - 1;

function render() {
  const ghost = remainder() ?? "";
  const before = code.value.slice(0, code.selectionStart);
  $("before").textContent = before;
  $("ghost").textContent = ghost;
  $("after").textContent = code.value.slice(before.length);
  const numbers = code.value.split("\n").map((_, index) => index + 1);
  numbers[lineBreaksIn(before)] += "\n".repeat(lineBreaksIn(ghost));
  $("gutter").textContent = numbers.join("\n");
  $("accept").disabled = $("dismiss").disabled = !ghost;
}

/** Closing the connection is what cancels the request on the server. */
function dismiss() {
  clearTimeout(pauseTimer);
  suggestion?.request.abort();
  suggestion = null;
  $("activity").textContent = $("spoken").textContent = "";
  render();
}

function insert(text) {
  code.focus();
  // Moving the caret ends the browser's run of typing, so that one undo takes back this text alone.
  const {selectionStart, selectionEnd} = code;
  code.setSelectionRange(0, 0);
  code.setSelectionRange(selectionStart, selectionEnd);
  // It is deprecated, but nothing else edits a text area and keeps its undo history.
  if (document.execCommand("insertText", false, text)) return;
  code.setRangeText(text, selectionStart, selectionEnd, "end");
  onEdit();
}

function accept() {
  const text = remainder();
  dismiss();
  insert(text);
}

function breakLine() {
  const line = code.value.slice(0, code.selectionStart).split("\n").pop();
  const indent = line.match(/^[ \t]*/)[0];
  const step = indent.includes("\t") ? "\t" : "    ";
  insert(`\n${indent}${/[:{]$/.test(line) ? step : ""}`);
}

function onEdit() {
  const rest = remainder();
  if (rest || (rest === "" && !suggestion.complete)) return render();
  dismiss();
  pauseTimer = setTimeout(suggest, TYPING_PAUSE_MS);
}

function onKey(event) {
  if (event.isComposing || event.altKey || event.shiftKey) return;
  const key = (event.ctrlKey || event.metaKey ? "Ctrl+" : "") + event.key;
  // Without a suggestion Tab keeps its usual job, so the keyboard can always leave the editor.
  const action = {"Tab": remainder() && accept, "Escape": dismiss, "Enter": breakLine, "Ctrl+Enter": suggest}[key];
  if (!action) return;
  event.preventDefault();
  action();
}

/** A suggestion pushes the text after it aside in the mirror only, so the text area would misplace this click. */
function onClickAfterSuggestion(event) {
  const {clientX: x, clientY: y} = event;
  const offset = document.caretPositionFromPoint?.(x, y)?.offset ?? document.caretRangeFromPoint(x, y).startOffset;
  const caret = code.selectionStart + offset;
  event.preventDefault();
  dismiss();
  code.focus();
  code.setSelectionRange(caret, caret);
}

// ---- Suggestions

function requestFor({prefix, suffix}) {
  const numbers = [...new FormData($("settings"))].filter(([, value]) => value !== "");
  const insideLine = /^[ \t]*\S/.test(suffix);
  return {
    ...Object.fromEntries(numbers.map(([name, value]) => [name, Number(value)])),
    // A model with an encoder answers the text, and does not continue it.
    ...(health.has_encoder ? {} : {suffix, token_healing: true, max_prompt_tokens: health.editor_context}),
    prompt: prefix,
    stop: STOP_STRINGS[insideLine ? "line" : $("stop").value],
    n: 1,
    truncate: true,
    stream: true,
    stream_options: {include_usage: true},
  };
}

/** Streams into `current` for as long as it is the suggestion. */
async function receive(current) {
  const start = performance.now();
  let firstMs;
  let usage;
  for await (const event of completionEvents("v1/completions", requestFor(current), current.request.signal)) {
    if (current !== suggestion) return;
    firstMs ??= performance.now() - start;
    usage = event.usage ?? usage;
    // A text area holds no carriage returns.
    current.text += (event.choices[0]?.text ?? "").replaceAll("\r", "");
    render();
  }
  if (current !== suggestion) return;
  current.complete = true;
  showLatency(firstMs, performance.now() - start, usage);
  $("activity").textContent = current.text ? "" : "Nothing to add here";
  $("spoken").textContent = current.text && `Suggestion: ${current.text}`;
}

async function suggest() {
  dismiss();
  const {value, selectionStart: caret, selectionEnd} = code;
  if (!health || isChatting() || caret === 0 || caret !== selectionEnd) return;
  const invalid = $("settings").querySelector(":invalid");
  $("error").textContent = invalid ? `${invalid.labels[0].textContent.trim()}: ${invalid.validationMessage}` : "";
  if (invalid) return;

  const current = {prefix: value.slice(0, caret), suffix: value.slice(caret), text: "", request: new AbortController()};
  suggestion = current;
  $("activity").textContent = "Writing…";
  try {
    await receive(current);
  } catch (error) {
    if (current !== suggestion) return;
    dismiss();
    showFailure(error);
  }
}

function onSettings() {
  const greedy = $("settings").elements.temperature.valueAsNumber === 0;
  for (const field of document.querySelectorAll("[data-sampling]")) field.disabled = greedy;
  dismiss();
  pauseTimer = setTimeout(suggest, TYPING_PAUSE_MS);
}

// ---- Wiring

function showView() {
  const view = isChatting() ? "chat" : "editor";
  for (const part of document.querySelectorAll("[data-view]")) part.hidden = part.dataset.view !== view;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
  if (health) showModel();
  $("error").textContent = "";
  dismiss();
  focusInput();
}

window.addEventListener("hashchange", showView);
startChat(showFailure);
code.addEventListener("input", onEdit);
code.addEventListener("keydown", onKey);
document.addEventListener("selectionchange", () => suggestion && remainder() === null && dismiss());
$("after").addEventListener("mousedown", onClickAfterSuggestion);
for (const [id, action] of Object.entries({accept, dismiss, suggest})) {
  $(id).addEventListener("click", () => {
    code.focus();
    action();
  });
}
$("settings").addEventListener("input", onSettings);
$("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  useKey($("key").value.trim());
  connect();
});

$("address").textContent = new URL(".", location).href.replace(/\/$/, "");
showView();
code.setSelectionRange(code.value.length, code.value.length);
onSettings();
connect();
