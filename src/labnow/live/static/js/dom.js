// Building and updating elements. Text is only ever set as text, so no name or reason can become markup.

export const getElement = (id) => document.getElementById(id);

/** `properties` are assigned to the element; `style` and `dataset` are merged. Falsy children are skipped. */
export function createElement(tag, { style, dataset, ...properties } = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  Object.assign(element.dataset, dataset);
  for (const [name, value] of Object.entries(style ?? {})) element.style.setProperty(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}

export const createHint = (text) => createElement("p", { className: "hint" }, text);

/** `key` identifies the button across renderings, so that it keeps the focus. */
export function createButton(label, key, onclick, properties = {}) {
  return createElement(
    "button",
    { type: "button", dataset: { key: `${label} ${key}` }, onclick, ...properties },
    label,
  );
}

/** Rewriting equal text would make a screen reader repeat it, and end the user's selection. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const renderedStates = new WeakMap();

/** Replace the children of `container` if `state` has changed. The focus and open details with a key are kept. */
export function renderOnChange(container, state, createChildren) {
  const serialized = JSON.stringify(state);
  if (renderedStates.get(container) === serialized) return;
  renderedStates.set(container, serialized);
  const focusedKey = container.contains(document.activeElement) && document.activeElement.dataset.key;
  const openKeys = [...container.querySelectorAll("[open] > summary")].map((summary) => summary.dataset.key);
  container.replaceChildren(...[createChildren()].flat().filter(Boolean));
  for (const element of container.querySelectorAll("[data-key]")) {
    if (openKeys.includes(element.dataset.key)) element.parentElement.open = true;
    if (element.dataset.key === focusedKey) element.focus({ preventScroll: true });
  }
}

export function showMessage(output, content = [], isCaution = false) {
  output.classList.toggle("caution", isCaution);
  output.replaceChildren(...[content].flat().filter(Boolean));
}

export const createWarning = (text) => createElement("p", { className: "warning" }, text);

export function showError(output, error) {
  showMessage(output, createWarning(error.message), true);
}

/** Run `action`, and show the text that it returns, or its error, in `output`. */
export async function runAction(output, action) {
  showMessage(output);
  try {
    showMessage(output, await action());
  } catch (error) {
    showError(output, error);
  }
}

/** Call `handler` with the form's fields. A submission while it runs is ignored. */
export function handleSubmit(form, handler) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    try {
      await handler(form.elements);
    } finally {
      form.ariaBusy = null;
    }
  });
}
