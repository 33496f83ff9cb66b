// Drives one page of Chromium: `node driver.cjs CHROMIUM WIDTH HEIGHT`.
// Each line of input is `[action, ...arguments]`, and is answered with a line `{value}` or `{error}`.

const readline = require("node:readline");
const { chromium } = require("playwright-core");

async function main([executablePath, width, height]) {
  const browser = await chromium.launch({
    executablePath,
    args: ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  });
  const page = await browser.newPage({ viewport: { width: Number(width), height: Number(height) }, locale: "en-GB" });
  page.setDefaultTimeout(60_000);

  // A refused request is logged as an error too, and some tests bring that about.
  const problems = [];
  page.on("console", (line) => {
    if (line.type() === "error" && !line.text().startsWith("Failed to load resource")) problems.push(line.text());
  });
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("request", (request) => {
    if (new URL(request.url()).hostname !== "127.0.0.1") problems.push(`a request for ${request.url()}`);
  });

  const actions = {
    open: (url) => page.goto(url).then(() => null),
    click: (selector) => page.locator(selector).click(),
    fill: (selector, text) => page.locator(selector).fill(text),
    press: (key) => page.keyboard.press(key),
    type: (text) => page.keyboard.type(text),
    texts: (selector) => page.locator(selector).filter({ visible: true }).allInnerTexts(),
    evaluate: (expression) => page.evaluate(expression),
    problems: () => problems.splice(0),
    async screenshot(path, colorScheme) {
      await page.emulateMedia({ colorScheme });
      // To hide the caret, Playwright would add a style that the page's policy refuses.
      await page.screenshot({ path, animations: "disabled", caret: "initial" });
    },
  };
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [action, ...args] = JSON.parse(line);
    try {
      console.log(JSON.stringify({ value: await actions[action](...args) }));
    } catch (error) {
      console.log(JSON.stringify({ error: error.message }));
    }
  }
  await browser.close();
}

main(process.argv.slice(2));
