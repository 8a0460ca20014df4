// Requests to the server. The token goes in a header and never in a cookie, which a browser would also send
// to every other port of this host, and along with other sites' requests.

export class Refusal extends Error {
  constructor(status, cause) {
    super(cause.charAt(0).toUpperCase() + cause.slice(1) + (/[.!?]$/.test(cause) ? "" : "."));
    this.status = status;
  }
}

export async function ask(path, { body, signal, token = localStorage.token } = {}) {
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal });
  if (response.ok) return response;
  const said = await response.json().catch(() => ({}));
  const usual = response.status === 413 ? "that is too large to send" : `the server has answered ${response.status}`;
  throw new Refusal(response.status, said.error ?? usual);
}

export function explain(error) {
  return error instanceof Refusal ? error.message : "The server cannot be reached.";
}

export async function* linesOf(response, onData) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = "", read; !(read = await reader.read()).done; ) {
    onData();
    const lines = read.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const line of lines) yield JSON.parse(line);
  }
}

export function randomId(bytes = 12) {
  return Array.from(crypto.getRandomValues(new Uint8Array(bytes)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
