// @ts-check
// Keeps the report up to date. Each answer is the whole report, so a lost one needs no catching up.

import { element, showOffline, update } from "./app.js";

const INTERVAL_MS = 1500;
const TIMEOUT_MS = 20_000;

async function refresh() {
  try {
    const response = await fetch("/report", { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (response.ok) {
      update(element("#report"), await response.text());
      document.title = `${element("h1").textContent} · basis-tasks`;
      showOffline(false);
    } else if (response.status === 401) {
      showOffline(true, "The token has changed. Open the address that basis-tasks serve prints.");
    } else {
      showOffline(true, `This is out of date: ${(await response.json()).error}`);
    }
  } catch {
    showOffline(true);
  }
}

// A phone that is unlocked in the morning should not show the evening's report for long.
document.addEventListener("visibilitychange", () => document.hidden || refresh());

// It ends with the page. A hidden page asks for nothing.
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
  if (!document.hidden) await refresh();
}
