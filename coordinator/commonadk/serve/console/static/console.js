// Shows the view that the address names, and keeps it current.

import { attach, attachMore, composer, keepingDrafts, sent } from "./composer.js";
import { download, noteEdits, submit } from "./forms.js";
import { patch } from "./patch.js";
import { ask, explain, linesOf } from "./server.js";
import { signIn, takeTokenFromAddress } from "./sign-in.js";

const byId = (id) => document.getElementById(id);
const [main, offline] = [byId("main"), byId("offline")];
const SILENCE_MS = 20000; // the server sends something every few seconds
const RETRY_MS = [100, 500, 1000, 2000];
const TYPING_MS = 150;
const SETTLING_MS = 600;
const scrolledTo = new Map();
let following, shown, filtered, typing, settling, isSigningIn;

function address() {
  return location.hash.length > 2 && location.hash.startsWith("#/") ? location.hash.slice(2) : "chat";
}

async function follow() {
  following?.abort();
  // A browser has only six connections to a server, so a tab that is not seen gives its own up.
  if (isSigningIn || (document.hidden && shown)) return;
  const { signal } = (following = new AbortController());
  const path = address();
  main.ariaBusy = path === shown ? null : "true";
  byId("sign-out").hidden = !localStorage.token;
  for (let failures = 0; !signal.aborted; failures++) {
    try {
      for await (const regions of stream(path, signal)) {
        [failures, offline.hidden] = [0, true];
        show(path, regions);
      }
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === 401) return askToSignIn();
      [offline.textContent, offline.hidden] = [`${explain(error)} Trying again…`, false];
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS[failures] ?? RETRY_MS.at(-1)));
  }
}

async function* stream(path, signal) {
  const silence = new AbortController();
  let timer;
  const wait = () => {
    clearTimeout(timer);
    timer = setTimeout(() => silence.abort(), SILENCE_MS);
  };
  try {
    wait();
    // A link must not lead a request with the token to another route, by way of `..`.
    const [place, query = ""] = path.split(/\?(.*)/s);
    const safe = `console/views/${place.replace(/[^\w/-]/g, "_")}?${query}`;
    yield* linesOf(await ask(safe, { signal: AbortSignal.any([signal, silence.signal]) }), wait);
  } finally {
    clearTimeout(timer);
  }
}

function show(path, regions) {
  const [hadFocus, before] = [main.contains(document.activeElement), choicesShown()];
  if (path !== shown) scrolledTo.set(shown, main.scrollTop);
  keepingDrafts(() => Object.entries(regions).forEach(([id, html]) => byId(id) && patch(byId(id), html)));
  if (before && choicesShown() !== before) settle();
  if (path !== shown) arrive(path);
  if (hadFocus && !main.contains(document.activeElement)) focusView();
  [shown, main.ariaBusy] = [path, null];
  const names = [main.querySelector("h1")?.firstChild, byId("nav").querySelector(".brand")];
  document.title = names.map((each) => each?.textContent.trim()).filter(Boolean).join(" · ");
}

function choicesShown() {
  return Array.from(main.querySelectorAll(".asking, #send, #stop"), (each) => each.id).join();
}

// Another button may have slid under the pointer. A click that was meant for the last must not press it.
function settle() {
  main.classList.add("settling");
  clearTimeout(settling);
  settling = setTimeout(() => main.classList.remove("settling"), SETTLING_MS);
}

function arrive(path) {
  if (path !== filtered) byId("filters")?.reset(); // as after Back
  filtered = null;
  const isAnotherView = path.split("?")[0] !== shown?.split("?")[0];
  if (isAnotherView) main.scrollTop = scrolledTo.get(path) ?? 0;
  if (isAnotherView || (composer() && !/[?&](turns|sessions)=/.test(path))) focusView();
  const paged = document.activeElement.closest(".pager")?.parentElement;
  (main.querySelector(".chosen") ?? paged)?.scrollIntoView({ block: paged ? "start" : "center" });
}

function focusView() {
  const hasKeyboard = matchMedia("(pointer: fine)").matches; // a phone's would cover half the page
  ((hasKeyboard && byId("message")) || main).focus({ preventScroll: true });
}

async function askToSignIn() {
  [isSigningIn, shown, offline.hidden, main.hidden, byId("sign-out").hidden] = [true, null, true, true, true];
  for (const region of [main, byId("nav")]) region.replaceChildren();
  await signIn();
  [isSigningIn, main.hidden] = [false, false];
  follow();
}

function submitted(body, { session }) {
  if (session && sent(body, session) && session !== body.session) {
    history.pushState(null, "", `#/chat?${new URLSearchParams({ session })}`);
  }
  follow();
}

function filter(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  history.replaceState(null, "", form.dataset.filters + (query.size ? `?${query}` : ""));
  filtered = address();
  follow();
}

function setTheme(theme) {
  document.documentElement.style.colorScheme = theme ?? "";
  const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  byId("theme").textContent = isDark ? "Light" : "Dark";
  byId("theme").ariaLabel = `Use the ${isDark ? "light" : "dark"} theme`;
  byId("theme").onclick = () => setTheme((localStorage.theme = isDark ? "light" : "dark"));
}

main.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.dataset.filters) filter(event.target);
  else submit(event.target, submitted);
});
main.addEventListener("input", ({ target }) => {
  if (target.type === "file") attach([...target.files]);
  if ("ifChanged" in target.dataset) noteEdits(target.form);
  if (!target.form?.dataset.filters) return;
  clearTimeout(typing);
  typing = setTimeout(() => target.isConnected && filter(target.form), TYPING_MS);
});
main.addEventListener("click", (event) => {
  const link = event.target.closest("a[download]");
  if (!link) return;
  event.preventDefault();
  download(link);
});
main.addEventListener("paste", (event) => event.clipboardData.getData("text") || attachMore(event, event.clipboardData.files));
main.addEventListener("dragover", (event) => composer() && event.preventDefault());
main.addEventListener("drop", (event) => attachMore(event, event.dataTransfer.files));
document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Enter" && target.id === "message" && !(event.shiftKey || event.isComposing)) {
    event.preventDefault();
    if (target.value.trim() || composer().elements.files.files.length) byId("send")?.click();
  } else if (key === "/" && !target.matches("input, textarea, select") && main.querySelector("[data-focus]")) {
    event.preventDefault();
    main.querySelector("[data-focus]").focus();
  }
});
byId("skip").onclick = () => main.focus();
byId("sign-out").onclick = () => {
  delete localStorage.token;
  location.replace(location.pathname);
};
document.addEventListener("visibilitychange", follow);
addEventListener("storage", ({ key }) => key === "token" && location.reload());
addEventListener("hashchange", async () => {
  if (!location.hash.startsWith("#token=")) return follow();
  await takeTokenFromAddress();
  location.reload();
});

setTheme(localStorage.theme);
await takeTokenFromAddress();
follow();
