// Talks to the server, and words its failures for the person at the page.

export const $ = (id) => document.getElementById(id);

// Fires "unreachable" when a request gets no answer.
export const network = new EventTarget();

const WRONG_KEY = "That API key is wrong.";

export async function call(path, options = {}) {
  const key = $("key").value.trim();
  if (/[^!-~]/.test(key) && options.method) throw new Error(WRONG_KEY);
  const headers = key && options.method ? { Authorization: `Bearer ${key}` } : {};
  const reply = await fetch(path, { ...options, headers }).catch((error) => {
    if (error.name === "AbortError") throw error;
    network.dispatchEvent(new Event("unreachable"));
    throw new Error("The server cannot be reached.");
  });
  if (reply.ok) return reply;
  if (reply.status === 401) throw new Error(key ? WRONG_KEY : "Enter this server's API key first.");
  const body = await reply.json().catch(() => ({}));
  throw new Error(body.error?.message ?? `The server answered ${reply.status}.`);
}

// The server-sent events of a reply. They just stop if the connection breaks.
export async function* events(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  for (let part; !(part = await reader.read().catch(() => ({ done: true }))).done; ) {
    const blocks = (text + part.value).split("\n\n");
    text = blocks.pop();
    for (const block of blocks) yield JSON.parse(block.slice("data: ".length));
  }
}

export function showProblem(id, message = "") {
  $(id).textContent = message;
  $(id).hidden = !message;
}

// An event handler that shows its failure in the element `id`.
export function reporting(id, action) {
  return async (event) => {
    event.preventDefault();
    showProblem(id);
    try {
      await action();
    } catch (error) {
      if (error.name !== "AbortError") showProblem(id, error.message);
    }
  };
}
