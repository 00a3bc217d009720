// What the parts of the page share. Text from the program reaches the page only as text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const facts = JSON.parse(byId("facts").textContent);
const PAGE_ROWS = 25;

// `what` is a tag with classes, as in "p.quiet". Children that are null or false are left out.
function make(what, properties, ...children) {
  const [tag, ...classes] = what.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  for (const child of children.flat(Infinity)) {
    if (child !== null && child !== false) element.append(child);
  }
  return element;
}

const link = (text, action) => make("button.link", { onclick: following(action) }, text);
const shareText = (share) => `${(100 * share).toFixed(share >= 0.095 ? 0 : 1)}%`;
const withCommas = (items) => items.flatMap((each, at) => (at ? [", ", each] : [each]));
const numberText = (number) => number.toLocaleString("en-US");
const counted = (count, noun) => `${numberText(count)} ${noun}${count === 1 ? "" : "s"}`;
const originText = (origin) => [origin.op_name, origin.source].filter(Boolean).join(" at ");
const query = (input) => input.value.trim().toLowerCase();

// Each entry of the history has an action that brings its view back. The address stays as it is,
// because in a notebook's frame a link to "#name" would load the notebook itself.
const views = new Map();
const visit = Math.random();  // Entries from before a reload have no actions.
history.scrollRestoration = "manual";
addEventListener("popstate", ({ state }) => views.get(state)?.());

function remember(method, action) {
  const key = `${visit} ${views.size}`;
  views.set(key, action);
  history[method](key, "");
}

function following(action) {
  return ({ currentTarget: from }) => {
    const top = from.getBoundingClientRect().top, scrolled = scrollY;
    remember("replaceState", () => {
      scrollTo(0, from.isConnected ? scrollY + from.getBoundingClientRect().top - top : scrolled);
      from.focus({ preventScroll: true });
    });
    remember("pushState", action);
    action();
  };
}

function jumpTo(element, block = "start") {
  element.focus({ preventScroll: true });
  element.scrollIntoView({ block });
}

function shareBar(share) {
  const bar = make("span.bar", {});
  bar.style.width = `${100 * share}%`;
  return make("span.share", {}, make("span.number", {}, shareText(share)), bar);
}

function sizeText(bytes) {
  for (const [unit, scale] of [["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10]]) {
    const size = bytes / scale;
    if (size >= 1) return `${size < 100 ? Number(size.toPrecision(3)) : Math.round(size)} ${unit}`;
  }
  return counted(bytes, "byte");
}

function table(headings, rows) {
  const head = make("tr", {}, headings.map((each) => make("th", { scope: "col" }, each)));
  return make("table.rows", {}, make("thead", {}, head), make("tbody", {}, rows.map(tableRow(headings))));
}

// In a narrow window the cells stand below each other, each with its heading.
const tableRow = (headings) => (cells) => make("tr", {}, cells.map((content, at) => {
  const cell = make("td", {}, content);
  cell.dataset.heading = headings[at];
  return cell;
}));

function pagedTable(headings, items, cells, first) {
  const rows = table(headings, []);
  return [rows, paged(rows.tBodies[0], items, (item) => tableRow(headings)(cells(item)), first)];
}

// Renders the first items into the list. Returns a button that renders more, with `reveal`.
function paged(list, items, render, first = PAGE_ROWS) {
  const more = make("button.more", {});
  let shown = 0;
  more.reveal = (count) => {
    for (; shown < Math.min(count, items.length); shown++) list.append(render(items[shown]));
    more.textContent = `Show more (${numberText(items.length - shown)} left)`;
    more.hidden = shown === items.length;
  };
  more.onclick = () => {
    const before = shown;
    more.reveal(shown + 4 * PAGE_ROWS);
    const added = list.children[before];
    (added.querySelector("summary, button") ?? Object.assign(added, { tabIndex: -1 })).focus();
  };
  more.reveal(first);
  return more;
}

for (const button of document.querySelectorAll("[data-section]")) {
  button.onclick = following(() => jumpTo(byId(button.dataset.section)));
}

// The header wraps in a narrow window, and what a link jumps to has to stay clear of it.
const root = document.documentElement, header = document.querySelector("header");
new ResizeObserver(() => (root.style.scrollPaddingTop = `${header.offsetHeight + 8}px`)).observe(header);

// A notebook's sandboxed frame has no storage.
function withStorage(action) {
  try {
    return action(localStorage);
  } catch {
    return null;
  }
}

root.style.colorScheme = withStorage((storage) => storage.getItem("slicewise-theme")) ?? "";
byId("theme").onclick = () => {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.style.colorScheme || preferred) === "dark" ? "light" : "dark";
  root.style.colorScheme = theme;
  withStorage((storage) => storage.setItem("slicewise-theme", theme));
};
