// Changes the page to match the server's HTML, and keeps what a person has typed, opened, selected and scrolled.

import { ask } from "./server.js";

// Only the server's views pass through here, and it has escaped all text in them.
const trusted = window.trustedTypes?.createPolicy("view", { createHTML: (html) => html });
const times = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const NEAR_THE_END = 60;

export function patch(region, html) {
  const template = document.createElement("template");
  template.innerHTML = trusted?.createHTML(html) ?? html;
  for (const time of template.content.querySelectorAll("time")) time.textContent = times.format(new Date(time.dateTime));
  const scrollers = () => [...document.querySelectorAll("[data-follow]")];
  const away = scrollers().filter((each) => each.scrollHeight - each.scrollTop - each.clientHeight > NEAR_THE_END);
  patchChildren(region, template.content);
  for (const each of scrollers()) if (!away.includes(each)) each.scrollTop = each.scrollHeight;
}

function patchChildren(parent, wanted) {
  const kept = new Set(Array.from(wanted.children, (child) => child.id));
  const byId = new Map(Array.from(parent.children, (child) => [child.id, child]));
  let at = parent.firstChild;
  const dropNext = () => {
    const gone = at;
    at = at.nextSibling;
    gone.remove();
  };
  for (const next of [...wanted.childNodes]) {
    while (at?.id && !kept.has(at.id)) dropNext();
    const old = next.id ? byId.get(next.id) : at?.id ? null : at;
    if (old?.nodeName !== next.nodeName) {
      parent.insertBefore(next, at);
      if (next instanceof Element) [next, ...next.querySelectorAll("[data-style], [data-source]")].forEach(finish);
      continue;
    }
    while (at !== old && at && !at.id) dropNext(); // to move an element would take its focus away
    if (at === old) at = at.nextSibling;
    else parent.insertBefore(old, at);
    patchNode(old, next);
  }
  while (at) dropNext();
}

function patchNode(old, next) {
  if (!(old instanceof Element)) {
    if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep") && next.hasAttribute("data-keep")) return;
  const isRestyled = old.dataset.style !== next.dataset.style;
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name) && !["open", "style", "aria-busy"].includes(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  if (isRestyled) finish(old);
  patchChildren(old, next);
}

// The content security policy forbids `style` attributes, and an image's own request would have no token.
async function finish(element) {
  if (element.dataset.style || element.style.length) element.style.cssText = element.dataset.style ?? "";
  if (!element.dataset.source) return;
  const file = await ask(element.dataset.source).then((response) => response.blob(), () => null);
  if (!file) return element.remove();
  element.addEventListener("load", () => URL.revokeObjectURL(element.src));
  element.src = URL.createObjectURL(file);
}
