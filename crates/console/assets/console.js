// The pages work without this. It keeps them current, and adds a few conveniences.

const ANSWER_WITHIN_MS = 15000;
const TYPING_PAUSE_MS = 250;
const root = document.documentElement;

// This runs before the page is drawn, so that it never shows in the other theme.
root.dataset.theme = localStorage.getItem('theme') ?? '';

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} selector @param {ParentNode} within */
const inputs = (selector, within = document) =>
  /** @type {HTMLInputElement[]} */ ([...within.querySelectorAll(selector)]);

/**
 * Makes a node equal to another by changing only what differs. That keeps the focus, what has been
 * typed, and open menus.
 * @param {ChildNode} old @param {ChildNode} fresh
 */
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  const isAlike = old instanceof Element && fresh instanceof Element && old.tagName === fresh.tagName;
  if (!isAlike || old.getAttribute('id') !== fresh.getAttribute('id')) {
    old.replaceWith(fresh);
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === 'open' || name === 'aria-busy' || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const olds = [...old.childNodes];
  const freshes = [...fresh.childNodes];
  freshes.forEach((child, index) => (olds[index] ? morph(olds[index], child) : old.append(child)));
  olds.slice(freshes.length).forEach((child) => child.remove());
}

/** @param {string} id @param {Document} fresh */
function update(id, fresh) {
  const part = fresh.getElementById(id);
  if (part) morph(byId(id), part);
}

/** Shows times in the reader's own time zone. @param {Document} page */
function localise(page) {
  const format = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'medium' });
  for (const time of page.querySelectorAll('time')) {
    const text = format.format(new Date(time.dateTime));
    if (time.title) time.title = text;
    else time.textContent = text;
  }
}

/** @param {string} url @param {RequestInit} [request] */
async function load(url, request) {
  const response = await fetch(url, { ...request, signal: AbortSignal.timeout(ANSWER_WITHIN_MS) });
  const page = new DOMParser().parseFromString(await response.text(), 'text/html');
  localise(page);
  return { status: response.status, page };
}

/** No row may move under somebody who is choosing cases. */
const isInUse = () => document.querySelector('.pick :checked, .menu[open]') !== null;

/** An outage hides the page, and does not replace it, so that what was typed is there afterwards. */
async function refresh() {
  const isStill = byId('page').dataset.pace === 'still';
  const headers = isStill ? { 'Handoff-Frame-Only': 'yes' } : undefined;
  const answer = await load(location.href, { headers }).catch(() => null);
  if (answer?.status === 401) {
    location.reload();
    return;
  }
  const fresh = answer?.page.getElementById('page');
  byId('unreachable').hidden = Boolean(fresh);
  byId('page').hidden = !fresh || fresh.hidden;
  if (!answer || !fresh) {
    byId('away').hidden = true;
    for (const figure of document.querySelectorAll('#places :is(.badge, .dot)')) figure.remove();
    return;
  }
  if (!isStill) document.title = answer.page.title;
  update('places', answer.page);
  update('away', answer.page);
  if (!fresh.hidden && !isStill && !isInUse()) morph(byId('page'), fresh);
}

async function keepCurrent() {
  for (;;) {
    const pause = byId('page').dataset.pace === 'fast' ? 500 : 2000;
    await new Promise((resolve) => {
      const waiting = new AbortController();
      const wake = () => resolve(waiting.abort());
      setTimeout(wake, pause);
      document.addEventListener('visibilitychange', wake, { signal: waiting.signal });
    });
    if (!document.hidden) await refresh();
  }
}

let edits = 0;

/** Shows what a repair would send, once typing pauses. @param {HTMLFormElement} form */
async function rehearse(form) {
  const edit = ++edits;
  await new Promise((resolve) => setTimeout(resolve, TYPING_PAUSE_MS));
  if (edit !== edits) return;
  const body = new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));
  const answer = await load(form.action, { method: 'POST', body }).catch(() => null);
  if (!answer || edit !== edits) return;
  update('rehearsal', answer.page);
  const changed = byId('rehearsal').querySelector('mark');
  changed?.parentElement?.scrollTo({ top: changed.offsetTop - changed.parentElement.clientHeight / 2 });
}

document.addEventListener('DOMContentLoaded', () => {
  localise(document);
  if (document.getElementById('page')) keepCurrent();
});

document.addEventListener('input', ({ target }) => {
  const input = /** @type {HTMLInputElement} */ (target);
  const { form, id, checked } = input;
  // An input that is named `id` hides its form's own property.
  const formId = form?.getAttribute('id');
  if (form && formId === 'repair') rehearse(form);
  // Typing beside a radio button chooses it.
  if (input.matches('.options > input')) inputs('input', input.previousElementSibling ?? input)[0].checked = true;
  if (!form || formId !== 'selection') return;
  const boxes = inputs('tbody .pick input', form);
  if (id === 'every-case') for (const box of boxes) box.checked = checked;
  byId('chosen').textContent = `${boxes.filter((box) => box.checked).length} selected`;
});

document.addEventListener('submit', (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.method !== 'post') return;
  if (form.ariaBusy) event.preventDefault();
  form.ariaBusy = 'true';
});

// The Back button may bring a page back just as it was left.
window.addEventListener('pageshow', () => {
  for (const form of document.forms) form.ariaBusy = null;
});

/** @param {Element | null} except */
function closeMenus(except) {
  for (const menu of document.querySelectorAll('.menu[open]')) {
    if (menu.contains(except)) continue;
    if (menu.contains(document.activeElement)) menu.querySelector('summary')?.focus();
    menu.removeAttribute('open');
  }
}

document.addEventListener('click', (event) => {
  const target = /** @type {Element} */ (event.target);
  closeMenus(target);
  if (target.id === 'back') history.back();
  if (!target.closest('#theme')) return;
  const isDark = root.dataset.theme ? root.dataset.theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches;
  root.dataset.theme = isDark ? 'light' : 'dark';
  localStorage.setItem('theme', root.dataset.theme);
});

document.addEventListener('keydown', (event) => {
  if (event.key === 'Escape') closeMenus(null);
  const isTyping = /** @type {Element} */ (event.target).matches('input, textarea, select');
  if (event.key === '/' && !isTyping) {
    event.preventDefault();
    inputs('#find')[0]?.focus();
  }
});
