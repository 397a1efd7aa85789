// Calls to the server.

class ServerError extends Error {
  /** `status` is 0 where no reply came. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** Kept in memory only. */
export let apiKey = "";

export function useKey(key) {
  apiKey = key;
}

/** Paths are relative, so that the page also works under a proxy's prefix. */
export async function call(path, {body, signal} = {}) {
  const headers = new Headers({"Content-Type": "application/json"});
  if (apiKey) headers.set("Authorization", `Bearer ${apiKey}`);
  let reply;
  try {
    reply = await fetch(path, {method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal});
  } catch {
    throw new ServerError("The server does not answer. Is it still running?", 0);
  }
  if (reply.ok) return reply;
  const failure = await reply.json().catch(() => null);
  throw new ServerError(failure?.error?.message ?? `The server answered with status ${reply.status}.`, reply.status);
}

/** The events of a streamed completion. It throws unless the stream reaches its proper end. */
export async function* completionEvents(path, body, signal) {
  const reply = await call(path, {body, signal});
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const {value, done} = await reader.read().catch(() => ({done: true}));
    if (done) throw new ServerError("The connection closed before the reply was complete.", 0);
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error) throw new ServerError(event.error.message, reply.status);
      yield event;
    }
  }
}
