// Sends the views' forms as JSON, and fetches their files.

import { ask, explain, randomId } from "./server.js";

const toast = document.getElementById("toast");
const TOAST_MS = 6000;
let toastTimer;

function say(text, isBad) {
  toast.textContent = text;
  toast.classList.toggle("bad", Boolean(isBad));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.textContent = ""), TOAST_MS);
}

function encoded(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, type: file.type, data: reader.result.split(";base64,")[1] ?? "" });
    reader.onerror = reject;
    reader.readAsDataURL(file);
  });
}

async function bodyOf(form) {
  const body = { id: (form.messageId ??= randomId()), fields: {} }; // the id stays until the server has the message
  for (const input of form.elements) {
    const isUnchosen = ["radio", "checkbox"].includes(input.type) && !input.checked;
    if (!input.name || isUnchosen || ("ifChanged" in input.dataset && input.value === input.defaultValue)) continue;
    if (input.type === "file") body.files = await Promise.all(Array.from(input.files, encoded));
    else if (input.name.startsWith("fields.")) (body.fields[input.name.slice("fields.".length)] ??= []).push(input.value);
    else body[input.name] = input.value;
  }
  return body;
}

// `then` is given what was sent, and the reply.
export async function submit(form, then) {
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  const problem = form.querySelector(".problem");
  if (problem) problem.textContent = "";
  try {
    const body = await bodyOf(form);
    const done = await (await ask(form.dataset.post, { body })).json();
    if (done.say) say(done.say);
    delete form.messageId;
    then(body, done);
  } catch (error) {
    if (problem?.isConnected) problem.textContent = explain(error);
    if (!problem?.isConnected || error.status === 409) say(explain(error), true); // its card may be about to go
  } finally {
    form.ariaBusy = null;
  }
}

// An edit can be folded away, so the form says that there is one.
export function noteEdits(form) {
  const edited = [...form.querySelectorAll("[data-if-changed]")].filter((input) => input.value !== input.defaultValue);
  const names = edited.map((input) => input.closest("label").querySelector("bdi").textContent).join(", ");
  form.querySelector(".edited").textContent = names && `You have edited ${names}. The call will run as edited.`;
}

export async function download(link) {
  try {
    const response = await ask(link.getAttribute("href"));
    const name = decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]);
    const href = URL.createObjectURL(await response.blob());
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), TOAST_MS);
  } catch (error) {
    say(explain(error), true);
  }
}
