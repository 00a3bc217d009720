// The source with each line's shares, and the card for the selected line.
const lines = new Map(facts.profile.lines.map((line) => [line.source, line]));
const peakBytes = facts.memory.at_peak.reduce((sum, number) => sum + facts.memory.values[number].size, 0);
const VISIBLE_SHARE = 0.0005, OPEN_SHARE = 0.2, PARTS_LISTED = 5;
const lineRows = new Map();
let selectedRow = null;

const shortSource = (source) => source.split(/[/\\]/).pop();

function sourceLink(source) {
  const element = lines.has(source) ? link(shortSource(source), () => showLine(source)) : make("span", {}, shortSource(source));
  return Object.assign(element, { title: source });
}

function excerptRow(file, number, text) {
  const source = `${file}:${number}`, line = lines.get(source);
  const isCaller = line && line.share < VISIBLE_SHARE && line.total >= VISIBLE_SHARE;
  const time = isCaller
    ? make("span.share.quiet", { title: "In the functions that this line calls" }, make("span.number", {}, `(${shareText(line.total)})`))
    : line?.share >= VISIBLE_SHARE ? shareBar(line.share) : make("span", {});
  const cells = [
    time,
    make("span.number", {}, line?.peak_bytes ? shareText(line.peak_bytes / peakBytes) : ""),
    make("span.number.quiet", {}, String(number)),
    make("code", {}, text),
  ];
  if (!line) return make("div.row", {}, cells);
  const row = make("button.row", { tabIndex: -1, onclick: () => selectLine(source) }, cells);
  lineRows.set(source, row);
  return row;
}

function drawExcerpt({ file, rows }) {
  const heading = make("div.row.file", {},
    make("span.quiet", {}, "Time"),
    make("span.quiet.number", { title: "The share of the arena's peak" }, "Memory"),
    make("span", {}), make("strong", {}, file));
  return make("div", {}, heading, rows.map(([number, text], at) => {
    const row = excerptRow(file, number, text);
    row.classList.toggle("after-gap", at > 0 && rows[at - 1][0] !== number - 1);
    return row;
  }));
}

// Frames that only pass the whole time on are listed below each other, and not nested.
function callTree(call) {
  const chain = [call];
  for (let last = call; last.calls.length === 1 && last.calls[0].share > call.share - VISIBLE_SHARE;) {
    chain.push((last = last.calls[0]));
  }
  const end = chain.at(-1);
  const frame = ({ source, text }) => [lines.has(source) ? sourceLink(source) : source, make("code", {}, text)];
  const head = [make("strong", {}, shareText(call.share)), " ", frame(end)];
  if (chain.length === 1 && !end.calls.length) return make("div.call", {}, head);
  const through = [...new Set(chain.slice(0, -1).map(({ source }) => source))].map((source) => make("span", { title: source }, shortSource(source)));
  return make("details.call", { open: call.share >= OPEN_SHARE },
    make("summary", {}, head),
    through.length > 0 && make("div.quiet", {}, "Reached through ", withCommas(through)),
    end.calls.map(callTree));
}

function describeLine(line) {
  const part = ({ step, share }) => make("div.part", {},
    make("strong", {}, shareText(share)), " ", link(facts.steps[step].name, () => showStep(step)),
    make("span.quiet", {}, ` ${facts.steps[step].kind}, ${facts.steps[step].summary}`));
  const parts = make("div", {});
  const more = paged(parts, line.steps, part, PARTS_LISTED);
  const inLibraries = make("div", {});
  const moreLines = paged(inLibraries, line.library_lines, callTree, 3);
  const withCallees = line.total - line.share >= VISIBLE_SHARE;
  byId("line").replaceChildren(make("div", {},
    make("h3", {}, line.source),
    make("code", {}, line.text),
    make("p", {},
      `It takes ${shareText(line.share)} of the time`,
      withCallees && `, and ${shareText(line.total)} with the functions of yours that it calls`, ". ",
      line.peak_bytes > 0 && ["It made ", link(`${sizeText(line.peak_bytes)} of the peak memory`, () => jumpTo(byId("at-peak").firstChild)), "."]),
    line.library_lines.length > 0 && [make("h3", {}, "Its costliest lines in libraries"), inLibraries, moreLines],
    line.steps.length > 0 && [make("h3", {}, "The kernels that it runs in"), parts, more],
    line.calls.some((call) => call.calls.length || lines.has(call.source)) && [make("h3", {}, "The calls beneath it"), line.calls.map(callTree)]));
}

function selectLine(source) {
  if (selectedRow) Object.assign(selectedRow, { ariaPressed: "false", tabIndex: -1 });
  selectedRow = Object.assign(lineRows.get(source), { ariaPressed: "true", tabIndex: 0 });
  describeLine(lines.get(source));
}

function centreRow() {
  byId("excerpts").scrollTop = selectedRow.offsetTop - byId("excerpts").clientHeight / 2;
}

function showLine(source) {
  selectLine(source);
  centreRow();
  byId("source").scrollIntoView();
  jumpTo(selectedRow, "nearest");
}

byId("excerpts").onkeydown = (event) => {
  const order = [...lineRows.keys()], move = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  const next = move && order[order.findIndex((source) => lineRows.get(source) === selectedRow) + move];
  if (!next) return;
  event.preventDefault();
  selectLine(next);
  selectedRow.focus();
};

byId("excerpts").append(...facts.profile.excerpts.map(drawExcerpt));
for (const button of document.querySelectorAll("[data-source]")) {
  button.onclick = following(() => showLine(button.dataset.source));
  button.disabled = !lines.has(button.dataset.source);
}
if (lines.size) {
  selectLine(facts.profile.lines[0].source);
  centreRow();
}
