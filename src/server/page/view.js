// What the editor and the chat both show.

export const $ = (id) => document.getElementById(id);

export function showLatency(firstMs, totalMs, usage) {
  const duration = (ms) => (ms < 1000 ? `${ms.toFixed(ms < 10 ? 1 : 0)} ms` : `${(ms / 1000).toFixed(2)} s`);
  $("first-token").textContent = duration(firstMs);
  $("total").textContent = duration(totalMs);
  $("generated").textContent = `${usage.completion_tokens} token${usage.completion_tokens === 1 ? "" : "s"}`;
  $("cached").textContent = `${usage.prompt_tokens_details.cached_tokens} of ${usage.prompt_tokens}`;
}
