// @ts-check
// Sends the form for a new task to the API.

import { element, newKey, post } from "./app.js";

const form = /** @type {HTMLFormElement} */ (element("#new-task"));
const button = /** @type {HTMLButtonElement} */ (element("#new-task button"));

// Sending the same form again, after an answer was lost, finds the task that it made.
let key = newKey();
form.addEventListener("input", () => {
  key = newKey();
});

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (button.disabled) return;
  const fields = new FormData(form);
  // A phone's keyboard adds a space after a word.
  const filled = [...fields].map(([name, value]) => [name, String(value).trim()]).filter(([, value]) => value !== "");
  button.disabled = true;
  const task = await post("/tasks", { ...Object.fromEntries(filled), worktree: fields.has("worktree"), key });
  button.disabled = false;
  if (task) location.assign(`/tasks/${encodeURIComponent(task.id)}`);
});

form.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});
