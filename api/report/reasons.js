// The five tables of reasons.
function opLink(name) {
  const step = places.get(name)?.step ?? null;
  return step === null ? name : link(name, () => showStep(step));
}

const located = (content, source) => make("div", {}, content, source ? make("span.quiet", {}, " at ", sourceLink(source)) : null);
const opWithSource = (name) => located(opLink(name), places.get(name)?.source);
// An op may be called "a" or "loop", so in a sentence only the names that are not words are links.
const withLinks = (text) => text.split(/([\w.#-]*\w)/).map((word) => (/[\d_]/.test(word) ? opLink(word) : word));

const REASONS = [
  {
    title: "Why each copy exists",
    items: facts.reasons.copies,
    empty: "Nothing is copied.",
    headings: ["From", "To", "Size", "Reason"],
    cells: (copy) => [
      located(link(copy.source, () => showStep(copy.step)), facts.steps[copy.step].origin?.source),
      copy.target,
      [sizeText(copy.bytes), copy.is_small && ", in registers", copy.inside.length > 0 && `, inside ${copy.inside.at(-1)}`],
      withLinks(copy.reason),
    ],
  },
  {
    title: "Why two ops were not fused",
    items: facts.reasons.unfused,
    empty: "No large array passes directly from one kernel to another.",
    headings: ["Producer", "Consumers", "Goes through memory", "Reason"],
    cells: (pair) => [
      opWithSource(pair.producer),
      pair.consumers.map(opWithSource),
      `${pair.type}, ${sizeText(pair.bytes)}`,
      withLinks(pair.reason),
    ],
  },
  {
    title: "Which loops run in tiles of independent members",
    items: facts.reasons.loops,
    empty: "The program has no loops.",
    headings: ["Loop", "In tiles", "Reason"],
    cells: (each) => [located(opLink(each.loop), each.source), each.is_tiled ? "yes" : "no", withLinks(each.reason)],
  },
  {
    title: "Which effect orders two ops",
    items: facts.reasons.orders,
    empty: "No effect orders any two ops.",
    headings: ["Earlier", "Later", "Effect"],
    cells: (order) => [opWithSource(order.earlier), opWithSource(order.later), order.reason],
  },
  {
    title: "What each argument is specialized on",
    items: facts.reasons.arguments,
    empty: "The program takes no arguments.",
    headings: ["Argument", "Type", "Specialized on", "Meaning"],
    cells: (each) => [each.argument, each.type, each.on, each.reason],
  },
];

function searchText(item) {
  const parts = Object.values(item).flat();
  const sources = [facts.steps[item.step]?.origin, ...parts.map((part) => places.get(part))];
  return [...parts, ...sources.map((each) => each?.source)].join(" ");
}

function listReasons() {
  const wanted = query(byId("find-reason"));
  const parts = REASONS.flatMap(({ title, items, empty, headings, cells }) => {
    const found = items.filter((item) => searchText(item).toLowerCase().includes(wanted));
    const heading = make("h3", {}, title);
    if (!found.length) return [heading, make("p.quiet", {}, items.length ? "No match." : empty)];
    return [heading, ...pagedTable(headings, found, cells)];
  });
  byId("reason-tables").replaceChildren(...parts);
}

byId("find-reason").oninput = listReasons;
listReasons();
