// The memory map, and the card for the selected value.
const { values, ticks, loops } = facts.memory;
const LANES = [
  ["arena", "Arena", "temporaries"],
  ["results", "Results", "and references"],
  ["stack", "Stack", "or registers"],
  ["arguments", "Arguments", "only read"],
];
const ARENA_PIXELS = 170, PEAK_PIXELS = 16, ROW_PIXELS = 20, LANE_PIXELS = 140, NAME_PIXELS = 30;
const ALIASES_LISTED = 6;
const LABEL_WIDTH = 30, LABEL_HEIGHT = 11;
const boxes = [], tallBoxes = [];
const heights = [];  // From the top of the map to the middle of each box.
let selected = null, aliases = [], zoom = 1;

const across = (tick) => `${(100 * tick) / ticks.length}%`;

function spanning(element, start, end) {
  Object.assign(element.style, { left: across(start), width: across(end - start) });
  return element;
}

function addLane(name, pixels, ...children) {
  const lane = make("div.lane", {}, ...children);
  name.style.height = lane.style.height = `${pixels}px`;
  byId("lane-names").append(name);
  byId("map").append(lane);
  return lane;
}

function colourOf(value) {
  if (value.step === null) return "given";
  if (facts.steps[value.step].kind.endsWith("copy")) return "copied";
  return value.in_place_of === null ? "fresh" : "in-place";
}

function drawLoops() {
  const depth = loops.reduce((most, loop) => Math.max(most, loop.depth + 1), 0);
  const name = make("div.lane-name.quiet", {}, "while loops");
  const lane = addLane(name, depth * ROW_PIXELS);
  lane.classList.add("loops");
  for (const loop of loops) {
    const trips = loop.trips === null ? "" : `, ${counted(loop.trips, loop.is_over_tiles ? "tile" : "trip")}`;
    const text = `${shortSource(loop.source) || loop.name}${trips}${loop.is_doubled ? " (two are shown)" : ""}`;
    const bracket = spanning(make("div.loop", { title: `${loop.name}: ${text}` }, text), loop.start, loop.end);
    bracket.style.top = `${loop.depth * ROW_PIXELS}px`;
    lane.append(bracket);
  }
}

function drawLane([key, title, subtitle], order) {
  const own = [...values.keys()].filter((number) => values[number].lane === key);
  const name = make("div.lane-name", {}, title, make("span.quiet", {}, subtitle));
  if (!own.length) {
    const note = "Empty: every temporary is in registers, on the stack or in a result's memory.";
    if (key === "arena") addLane(name, NAME_PIXELS, make("p.quiet", {}, note));
    return;
  }
  const rows = own.reduce((most, number) => Math.max(most, values[number].row + 1), 0);
  const isArena = key === "arena";
  const pixels = isArena
    ? Math.min(ARENA_PIXELS, 70 + 10 * own.length)
    : Math.min(Math.max(rows * ROW_PIXELS, NAME_PIXELS), LANE_PIXELS);
  const lane = addLane(name, pixels + (isArena ? PEAK_PIXELS : 0));
  for (const number of own) {
    const value = values[number];
    const scale = pixels / rows / value.allocation_bytes;
    const bottom = (value.row * pixels) / rows + value.offset * scale, height = value.size * scale;
    const label = `${value.name}, ${value.type}`;
    const box = make(`button.box.${colourOf(value)}`, { tabIndex: -1, title: label, ariaLabel: label });
    if (height >= LABEL_HEIGHT) tallBoxes.push(number);
    Object.assign(box.style, { bottom: `${bottom}px`, height: `${height}px` });
    box.onclick = () => selectValue(number, true);
    heights[number] = 1000 * order - bottom - height / 2;
    lane.append((boxes[number] = spanning(box, value.start, value.end)));
  }
  if (isArena) markArena(name, lane);
}

function markArena(name, lane) {
  const { arena_bytes, lower_bound, peak } = facts.memory;
  const top = make("span.quiet.top", {}, sizeText(arena_bytes));
  top.style.top = `${PEAK_PIXELS - 6}px`;
  name.append(top, make("span.quiet.bottom", {}, "0"));
  const line = make("div.peak", {}, make("span", {}, `peak: ${sizeText(lower_bound)} live`));
  line.style.left = across(peak + 0.5);
  line.classList.toggle("late", peak > 0.7 * ticks.length);
  lane.append(line);
}

function sharesBytes(one, other) {
  const sameAllocation = one.lane === other.lane && one.row === other.row
    && (one.lane !== "stack" || one.cell === other.cell);
  return sameAllocation && one.offset < other.offset + other.size
    && other.offset < one.offset + one.size;
}

function selectValue(number, takesFocus) {
  if (selected !== null) Object.assign(boxes[selected], { ariaPressed: "false", tabIndex: -1 });
  for (const other of aliases) boxes[other].classList.remove("shares");
  selected = number;
  aliases = [...values.keys()].filter((k) => k !== number && sharesBytes(values[number], values[k]));
  for (const other of aliases) boxes[other].classList.add("shares");
  Object.assign(boxes[number], { ariaPressed: "true", tabIndex: 0 });
  if (takesFocus) boxes[number].focus();
  describeValue(values[number]);
}

function showValue(number) {
  selectValue(number, true);
  byId("value").scrollIntoView({ block: "nearest" });
}

const valueLink = (number) => link(values[number].name, () => showValue(number));

function listPeak() {
  const total = (numbers) => numbers.reduce((sum, number) => sum + values[number].size, 0);
  const groups = [...Map.groupBy(facts.memory.at_peak, (number) => values[number].origin?.source ?? "")];
  groups.sort(([, a], [, b]) => total(b) - total(a));
  const cells = ([source, numbers]) => {
    const list = make("span.commas", {});
    const entry = (number) => make("span", {}, valueLink(number), make("span.quiet", {}, ` ${values[number].type}`));
    return [
      source ? [sourceLink(source), make("div", {}, make("code", {}, lines.get(source)?.text ?? ""))] : "no source line",
      `${sizeText(total(numbers))}, ${shareText(total(numbers) / peakBytes)}`,
      [list, paged(list, numbers, entry, ALIASES_LISTED)],
    ];
  };
  if (!groups.length) return;
  byId("at-peak").append(
    make("h3", { tabIndex: -1 }, "Live at the peak, by the line that made them"),
    ...pagedTable(["Line", "Size", "Values"], groups, cells, 8));
}

function describeValue(value) {
  const list = make("span.commas", {});
  const links = [list, paged(list, aliases, (other) => make("span", {}, valueLink(other)), ALIASES_LISTED)];
  const step = value.step === null ? null : facts.steps[value.step];
  const rows = [
    ["Size", sizeText(value.bytes)],
    ["op_name", value.origin?.op_name],
    ["Source", value.origin?.source && sourceLink(value.origin.source)],
    ["Slice", make("code", {}, value.slice)],
    ["Or, by turns", value.may_be_in.join(", ")],
    ["Written by", step ? link(step.name, () => showStep(step.number)) : "the caller"],
    ["In place of", value.in_place_of ?? (step && "nothing")],
    ["May alias", aliases.length ? [...links, make("div.quiet", {}, "The same bytes, at other times.")] : "nothing"],
  ].filter(([, content]) => content);
  byId("value").replaceChildren(
    make("h3", {}, value.name),
    make("pre", { id: "instruction" }, value.instruction),
    make("dl", {}, rows.flatMap(([term, content]) => [make("dt", {}, term), make("dd", {}, content)])),
  );
}

// The nearest box above or below, among those that are live with the selected one.
function neighbour(direction) {
  const { start, end } = values[selected];
  let best = selected, nearest = Infinity;
  values.forEach((other, number) => {
    const distance = (heights[number] - heights[selected]) * direction;
    if (other.start < end && start < other.end && distance > 0 && distance < nearest) {
      [best, nearest] = [number, distance];
    }
  });
  return best;
}

function labelBoxes() {
  const tickWidth = byId("map").clientWidth / ticks.length;
  for (const number of tallBoxes) {
    const { name, start, end } = values[number];
    boxes[number].textContent = (end - start) * tickWidth >= LABEL_WIDTH ? name : "";
  }
}

function setZoom(factor) {
  zoom = Math.min(Math.max(zoom * factor, 1), Math.max(ticks.length / 4, 1));
  byId("map").style.width = `${100 * zoom}%`;
  labelBoxes();
  boxes[selected]?.scrollIntoView({ block: "nearest", inline: "center" });
}

const MOVES = {
  ArrowLeft: () => Math.max(selected - 1, 0),
  ArrowRight: () => Math.min(selected + 1, values.length - 1),
  ArrowUp: () => neighbour(-1),
  ArrowDown: () => neighbour(1),
  Home: () => 0,
  End: () => values.length - 1,
};

byId("map").onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key in MOVES) selectValue(MOVES[event.key](), true);
  else if (event.key === "+" || event.key === "-") setZoom(event.key === "+" ? 2 : 0.5);
  else return;
  event.preventDefault();
};
byId("zoom-in").onclick = () => setZoom(2);
byId("zoom-out").onclick = () => setZoom(0.5);

// Typing selects the best match, and Enter the next one.
function findValue(after) {
  const wanted = query(byId("find-value"));
  const names = values.map((value) => value.name.toLowerCase());
  const matches = [...names.keys()].filter((number) => names[number].includes(wanted));
  const exact = after < 0 ? matches.find((number) => names[number] === wanted) : undefined;
  const found = exact ?? matches.find((number) => number > after) ?? matches[0];
  byId("find-value").classList.toggle("bad", found === undefined);
  if (wanted && found !== undefined) {
    selectValue(found, false);
    setZoom(1);
  }
}
byId("find-value").oninput = () => findValue(-1);
byId("find-value").onkeydown = (event) => {
  if (event.key === "Enter") findValue(selected);
};

if (loops.length) drawLoops();
LANES.forEach(drawLane);
listPeak();
labelBoxes();
addEventListener("resize", labelBoxes);
if (values.length) {
  // To begin with, the largest value that the busiest kernel writes.
  const share = (value) => (value.step === null ? -1 : facts.steps[value.step].share ?? 0);
  const order = (a, b) => share(values[b]) - share(values[a]) || values[b].size - values[a].size;
  selectValue([...values.keys()].sort(order)[0], false);
} else {
  byId("value").append("The program keeps nothing in memory.");
}
