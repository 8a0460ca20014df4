// Gets a token: from the link of `commonadk ui`, from an identity provider, or from the person.

import { ask, explain, randomId, Refusal } from "./server.js";

const form = document.getElementById("sign-in");
const problem = form.querySelector(".problem");
const here = location.origin + location.pathname;

async function keep(token, role) {
  if (!/^[\x21-\x7e]+$/.test(token)) throw new Refusal(401, "that is not a token");
  const user = await (await ask("console/user", { token })).json();
  if (!role || user.role === role) localStorage.token = token;
}

export async function takeTokenFromAddress() {
  const linked = new URLSearchParams(location.hash.slice(1)).get("token");
  const returned = new URLSearchParams(location.search);
  const begun = JSON.parse(sessionStorage.login ?? "null");
  if (!linked && !returned.has("state")) return;
  history.replaceState(null, "", here + (linked ? "" : (begun?.hash ?? "")));
  delete sessionStorage.login;
  try {
    // Any site can make such a link. With a user's token, it would have a person chat in that user's account.
    if (linked) return await keep(linked, "admin");
    if (returned.get("state") !== begun?.state) throw new Refusal(401, "that sign-in was not begun here");
    if (!returned.has("code")) throw new Refusal(401, "the identity provider has refused the sign-in");
    const body = { code: returned.get("code"), verifier: begun.verifier, redirect_uri: here };
    await keep((await (await ask("console/public/token", { body })).json()).token);
  } catch (error) {
    problem.textContent = explain(error);
  }
}

// OpenID Connect's authorization code flow, with PKCE.
async function goToProvider({ url, client_id, scope }) {
  const begun = { state: randomId(), verifier: randomId(32), hash: location.hash };
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(begun.verifier)));
  const code_challenge = btoa(String.fromCharCode(...digest)).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  const asked = { response_type: "code", client_id, scope, redirect_uri: here, state: begun.state };
  const address = new URL(url);
  for (const entry of Object.entries({ ...asked, code_challenge, code_challenge_method: "S256" })) address.searchParams.set(...entry);
  sessionStorage.login = JSON.stringify(begun);
  location.assign(address);
}

export async function signIn() {
  if (localStorage.token) problem.textContent = "Your token is no longer valid.";
  delete localStorage.token;
  const provider = await ask("console/public/provider").then((response) => response.json(), () => null);
  const button = document.getElementById("provider");
  button.hidden = !(provider && isSecureContext);
  button.onclick = () => goToProvider(provider);
  form.hidden = false;
  (button.hidden ? form.elements.token : button).focus();
  await new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      keep(form.elements.token.value.trim()).then(resolve, (error) => {
        problem.textContent = error.status === 401 ? "That token is not valid." : explain(error);
      });
    };
  });
  form.hidden = true;
  form.reset();
  problem.textContent = "";
}
