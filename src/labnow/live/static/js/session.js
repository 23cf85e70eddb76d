// Signing in and out, and the user's role. The server enforces roles; the page only hides what would be refused.

import { TOKEN_KEY, request } from "./api.js";
import { getElement, handleSubmit, showError } from "./dom.js";

const ROLES = ["viewer", "operator", "engineer"];
let user;

export const hasRole = (role) => ROLES.indexOf(user.role) >= ROLES.indexOf(role);

export function hideForbiddenElements(root) {
  for (const element of root.querySelectorAll("[data-role]")) element.hidden = !hasRole(element.dataset.role);
}

/** Resolve once a user is signed in. */
export async function signIn() {
  user = (localStorage.getItem(TOKEN_KEY) && (await request("me").catch(() => null))) || (await askForToken());
  getElement("user").textContent = `${user.name} (${user.role})`;
  getElement("account").hidden = false;
  getElement("sign-out").addEventListener("click", signOut);
  addEventListener("unauthorized", signOut);
  hideForbiddenElements(document);
}

function askForToken() {
  const form = getElement("sign-in");
  form.hidden = false;
  form.elements.token.focus();
  return new Promise((resolve) => {
    handleSubmit(form, async ({ token }) => {
      localStorage.setItem(TOKEN_KEY, token.value.trim());
      try {
        resolve(await request("me"));
        form.reset();
        form.hidden = true;
      } catch (error) {
        localStorage.removeItem(TOKEN_KEY);
        showError(
          form.querySelector("output"),
          error.status === 401 ? new Error("That is not a valid password or token.") : error,
        );
      }
    });
  });
}

/** Reloading leaves none of the plant's data in the page. */
function signOut() {
  localStorage.removeItem(TOKEN_KEY);
  location.reload();
}
