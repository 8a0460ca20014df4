// The message that is being written: its files, and a draft for each session.

const drafts = new Map();
const EMPTY = { text: "", files: [] };

export const composer = () => document.getElementById("composer");

export function attach(files) {
  const input = composer().elements.files;
  const chosen = new DataTransfer();
  for (const file of files) chosen.items.add(file);
  input.files = chosen.files;
  const buttons = Array.from(input.files, (file) =>
    Object.assign(document.createElement("button"), {
      type: "button",
      textContent: `${file.name} ×`,
      ariaLabel: `Remove ${file.name}`,
      onclick: () => attach([...input.files].filter((other) => other !== file)),
    }),
  );
  composer().querySelector(".attached").replaceChildren(...buttons);
}

// For files that are pasted or dropped.
export function attachMore(event, files) {
  if (!(composer() && files.length)) return;
  event.preventDefault();
  attach([...composer().elements.files.files, ...files]);
}

function current() {
  const { session, text, files } = composer()?.elements ?? {};
  return session && { session: session.value, text: text.value, files: [...files.files] };
}

function put({ text, files }) {
  composer().elements.text.value = text;
  composer().querySelector(".problem").textContent = "";
  attach(files);
}

export function keepingDrafts(changePage) {
  const before = current();
  changePage();
  const session = current()?.session;
  if (session === before?.session) return;
  if (before) drafts.set(before.session, before);
  if (session === undefined) return;
  put(drafts.get(session) ?? EMPTY);
  drafts.delete(session);
}

// Returns whether the chat that it was sent from is still shown.
export function sent({ session, text }, toSession) {
  const draft = current();
  drafts.delete(session);
  if (draft?.session !== session) return false;
  put({ ...EMPTY, text: draft.text.startsWith(text) ? draft.text.slice(text.length) : draft.text });
  composer().elements.session.value = toSession;
  for (const turns of document.querySelectorAll(".turns")) turns.scrollTop = turns.scrollHeight;
  return true;
}
