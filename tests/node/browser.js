// A real browser for the console's tests. Each line of stdin is a JSON list of a step's name and its arguments. Each
// line of stdout answers one, with {"value": …} or {"error": "…"}. With $HANDOFF_SCREENSHOTS set to a folder, every
// audit leaves its pictures there.
import { existsSync, readFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import process from 'node:process';
import { createInterface } from 'node:readline';
import axe from 'axe-core';
import { chromium } from 'playwright-core';

const DESKTOP = { width: 1360, height: 900 };
const PHONE = { width: 375, height: 740 };

const folders = (process.env.PATH ?? '').split(delimiter);
const candidates = ['chromium', 'chromium-browser', 'google-chrome'].flatMap((name) => folders.map((it) => join(it, name)));
const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? candidates.find(existsSync),
  args: [
    '--disable-background-networking',
    '--disable-component-update',
    '--disable-gpu',
    '--disable-quic',
    '--disable-sync',
    '--no-first-run',
    '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
  ],
});
const page = await browser.newPage({ viewport: DESKTOP, locale: 'en-GB' });
page.setDefaultTimeout(60_000);

/** What must never happen on any page. @type {string[]} */
const faults = [];
page.on('pageerror', (error) => faults.push(String(error)));
page.on('dialog', (dialog) => faults.push(`a script has opened a dialog: ${dialog.message()}`));
page.on('console', (message) => /Content.Security.Policy/.test(message.text()) && faults.push(message.text()));
page.on('request', (request) => request.url().startsWith('http://127.0.0.1:') || faults.push(`a request to ${request.url()}`));

/** @param {string} name */
const control = (name) =>
  page.getByRole('button', { name, exact: true }).or(page.getByRole('link', { name, exact: true })).or(page.locator('summary', { hasText: name })).first();

/** @param {string} selector @param {string} text */
const holding = (selector, text) => page.locator(selector).filter({ hasText: text, visible: true }).first();

/** Checks the page with axe, light and dark, on a desktop and on a phone. @param {string} name */
async function audit(name) {
  await page.evaluate(axe.source);
  for (const [device, size] of Object.entries({ phone: PHONE, desktop: DESKTOP })) {
    for (const colorScheme of /** @type {const} */ (['dark', 'light'])) {
      await page.setViewportSize(size);
      await page.emulateMedia({ colorScheme });
      const view = `${name}-${device}-${colorScheme}`;
      if (process.env.HANDOFF_SCREENSHOTS) {
        await page.screenshot({ path: join(process.env.HANDOFF_SCREENSHOTS, `${view}.png`), fullPage: true });
      }
      // Only colours differ between the themes.
      const options = colorScheme === 'dark' ? '{runOnly: ["color-contrast"]}' : '{}';
      const { violations } = /** @type {axe.AxeResults} */ (await page.evaluate(`axe.run(${options})`));
      for (const { id, nodes } of violations) faults.push(`${view}: ${id} in ${nodes[0].html}: ${nodes[0].failureSummary}`);
      if (await page.evaluate('document.documentElement.scrollWidth > innerWidth')) faults.push(`${view} scrolls sideways`);
    }
  }
}

/** @type {Record<string, (...args: string[]) => Promise<unknown>>} */
const steps = {
  audit,
  open: async (url) => (await page.goto(url))?.status(),
  url: async () => page.url(),
  click: (name) => control(name).click(),
  doubleClick: (name) => control(name).dblclick(),
  fill: (label, text) => page.getByLabel(label, { exact: true }).fill(text),
  choose: (label, option) => page.getByRole('combobox', { name: label }).selectOption({ label: option }),
  check: (label) => page.getByLabel(label, { exact: true }).check(),
  press: (key) => page.keyboard.press(key),
  type: (text) => page.keyboard.type(text),
  sees: (selector, text) => holding(selector, text).waitFor(),
  lacks: (selector, text) => holding(selector, text).waitFor({ state: 'detached' }),
  evaluate: (expression) => page.evaluate(expression),
  async download(name) {
    const [download] = await Promise.all([page.waitForEvent('download'), control(name).click()]);
    return readFileSync(await download.path(), 'utf8');
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, ...args] = JSON.parse(line);
  let answer;
  try {
    const value = await steps[name](...args);
    answer = faults.length > 0 ? { error: faults.splice(0).join('\n') } : { value };
  } catch (error) {
    answer = { error: `${error}\nThe page says:\n${await page.locator('body').innerText()}` };
  }
  process.stdout.write(`${JSON.stringify(answer)}\n`);
}
await browser.close();
