// The list of kernels and copies. One is rendered in full only when it is opened.
const byShare = [...facts.steps].sort((a, b) => (b.share ?? 0) - (a.share ?? 0));
const isTimed = facts.steps.some((step) => step.share !== null);
const KINDS = {
  "straight-line": "It works on few elements, and holds them all in registers. It has no loops, and so nothing for LLVM's loop vectorizer to do.",
  "loop nest": "Its ops are fused into loops over the elements.",
  "routine": "An algorithm that slicewise writes out itself.",
  "library call": "It calls BLAS or LAPACK, whose code is not shown.",
  "Python call": "It calls back into Python.",
  "copy": "A copy of an array in memory.",
  "small copy": "A copy through registers, which LLVM can often remove.",
};
const PLAIN = "The loops run in the order of the array, and LLVM decides how to vectorize them.";
const TONES = { "vectorized": ".good", "vector code": ".good", "not vectorized": ".bad" };
const places = new Map(Object.entries(facts.reasons.places));
const openers = new Map();
let listed = [], moreSteps = null;

const toned = (outcome, text) => make(`span${TONES[outcome] ?? ""}`, {}, text);
const worksOnLanes = (step) => step.lanes > 1 && step.code[facts.alias].counts["vector instructions"] > 0;
const modeTitle = (mode) => `${mode === "none" ? "Without metadata" : "With metadata"} (${mode})`;

function loopSummary(step) {
  const outcomes = step.code[facts.alias].loops.map((loop) => loop.outcome.replace("vector code", "vectorized"));
  const parts = Object.keys(TONES).filter((outcome) => outcomes.includes(outcome));
  if (!parts.length && worksOnLanes(step)) return toned("vectorized", `${step.lanes} members at once`);
  if (!parts.length) return make("span.quiet", {}, outcomes.length ? "no loop left" : "no loops");
  const count = (outcome) => outcomes.filter((each) => each === outcome).length;
  const text = (outcome) => (parts.length > 1 ? `${count(outcome)} ${outcome}` : outcome);
  return make("span", {}, parts.flatMap((each, at) => [at ? ", " : "", toned(each, text(each))]));
}

function stepRow(step) {
  const source = step.origin?.source ?? "";
  const summary = make("summary", {},
    isTimed && shareBar(step.share),
    make("span", { title: source }, shortSource(source)),
    make("strong", {}, step.name),
    make("span.quiet", {}, step.kind),
    make("span", {}, step.summary),
    loopSummary(step));
  const row = make("details.step", {}, summary);
  const fill = () => row.children.length === 1 && row.append(stepDetails(step));
  row.ontoggle = fill;
  openers.set(step.number, () => {
    fill();
    row.open = true;
    jumpTo(summary);
  });
  return row;
}

function listing(lines, omitted, rest) {
  const note = omitted ? make("div.origin", {}, `… ${counted(omitted, "more line")}${rest}`) : null;
  return make("pre.listing", { tabIndex: 0 }, lines, note);
}

function irListing({ lines, omitted }, form) {
  const rendered = lines.map((line) => {
    const at = line.search(/ !(alias\.scope|invariant\.load)/);
    if (at < 0) return make("div", {}, line);
    return make("div", {}, line.slice(0, at), make("span.note", {}, line.slice(at)));
  });
  if (!lines.length) rendered.push("Nothing is left of it: LLVM removed it, or merged it into other code.");
  return listing(rendered, omitted, `, in the executable's ${form === "emitted" ? "llvm_ir" : "optimized_ir"}`);
}

function irPair(step) {
  const modes = Object.keys(step.code);
  const pair = make("div.pair", {});
  const forms = { optimized: "After LLVM's optimizer", emitted: "As slicewise emitted it" };
  const buttons = Object.entries(forms).map(([form, text]) => make("button", { onclick: () => show(form) }, text));
  function show(form) {
    Object.keys(forms).forEach((each, at) => (buttons[at].ariaPressed = String(each === form)));
    pair.replaceChildren(
      ...modes.map((mode) => make("strong", {}, modeTitle(mode))),
      ...modes.map((mode) => irListing(step.code[mode][form], form)));
  }
  show("optimized");
  const key = "!alias.scope names the slice that an access stays in, and !noalias the kernel's other slices that LLVM is told it cannot touch.";
  return [make("p", {}, buttons[0], " ", buttons[1]), pair, make("p.quiet", {}, key)];
}

function loopFate(loop) {
  // slicewise sets the interleave count itself, so LLVM's opinion of it is of no use here.
  const shown = loop.remarks.filter((remark) => !remark.includes("that interleaving is"));
  const remarks = TONES[loop.outcome] === ".good" ? [] : shown;
  const quoted = remarks.map((remark) => make("div.quiet", {}, `LLVM: “${remark}”`));
  return [toned(loop.outcome, loop.outcome), `: ${loop.detail}`, ...quoted];
}

function comparison(step) {
  const codes = Object.values(step.code);
  const counts = Object.keys(codes[0].counts).map((what) => [
    what, ...codes.map((code) => numberText(code.counts[what])),
  ]);
  const fates = codes[0].loops.map((loop, at) => {
    const trips = loop.trips === null ? "" : ` of ${counted(loop.trips, "trip")}`;
    const name = `${"\u2003".repeat(loop.depth)}${loop.depth ? "↳ " : ""}loop${trips}`;
    return [name, ...codes.map((code) => loopFate(code.loops[at]))];
  });
  // Code that is in the program several times usually fares the same each time.
  const once = fates.length / step.instances;
  const repeats = (loop, at, all) => JSON.stringify(loop) === JSON.stringify(all[at % once]);
  if (codes.every((code) => code.loops.every(repeats))) fates.splice(once);
  return table(["", ...Object.keys(step.code).map(modeTitle)], [...counts, ...fates]);
}

function sourcesOf(step) {
  const isSplit = step.sources.length > 1;
  const links = step.sources.map(([source, fraction]) => [sourceLink(source), isSplit && ` (${shareText(fraction)})`]);
  const words = isSplit ? "By an estimate, its time belongs to " : "It comes from ";
  return links.length > 0 && make("p", {}, words, withCommas(links), ".");
}

function stepDetails(step) {
  const reasons = new Set(facts.reasons.copies.filter((copy) => copy.step === step.number).map((copy) => `${copy.reason}. ${copy.remedy}`));
  const lines = step.hlo.slice(0, 3000).map(([text, origin]) =>
    make("div", {}, text, origin && make("span.origin", {}, `  ← ${originText(origin)}`)));
  const notes = [
    step.kind === "loop nest" && !step.code[facts.alias].loops.length
      ? "It needs no loop: it fills or moves a block of memory, or makes one trip."
      : KINDS[step.kind],
    worksOnLanes(step) && `It runs ${step.lanes} independent members of a batch at once, in the lanes of vectors.`,
    step.code[facts.alias].uses_threads && "Its outer loop is shared among threads.",
    step.inside.length && `It runs inside the loop ${step.inside.toReversed().join(", inside ")}${step.is_conditional ? ", in a branch" : ""}.`,
    step.instances > 1 && `Its code is in the program ${step.instances} times; the counts and the IR cover them all.`,
  ];
  return make("div.inside", {},
    make("p", {}, notes.filter(Boolean).join(" ")),
    [...reasons].map((reason) => make("p", {}, `Why: ${reason}`)),
    sourcesOf(step),
    step.loops !== "" && [
      make("h3", {}, "Schedule"),
      make("ul.schedule", {}, (step.schedule.length ? step.schedule : [PLAIN]).map((each) => make("li", {}, each))),
      make("pre.listing.loops", { tabIndex: 0 }, step.loops),
    ],
    make("h3", {}, "HLO"), listing(lines, step.hlo.length - lines.length, ", in the JSON form of this report"),
    make("h3", {}, "What LLVM made of it"), comparison(step),
    make("h3", {}, "LLVM IR"), irPair(step));
}

// Also the ops that became no code of their own, and whose work this step does.
const otherNames = Map.groupBy(places.keys(), (name) => places.get(name).step);
const namesIn = (step) => otherNames.get(step.number)?.join(" ") ?? "";

function listSteps() {
  const wanted = query(byId("find-step"));
  const mentions = ([text, origin]) => `${text} ${origin ? originText(origin) : ""}`.toLowerCase().includes(wanted);
  listed = wanted ? byShare.filter((step) => mentions([`${step.name} ${step.kind} ${namesIn(step)}`, step.origin]) || step.hlo.some(mentions)) : byShare;
  const list = make(isTimed ? "div" : "div.untimed", {});
  openers.clear();
  moreSteps = paged(list, listed, stepRow);
  byId("steps").replaceChildren(listed.length ? list : make("p", {}, "None."), moreSteps);
}

function showStep(number) {
  if (!listed.includes(facts.steps[number])) {
    byId("find-step").value = "";
    listSteps();
  }
  moreSteps.reveal(listed.indexOf(facts.steps[number]) + 1);
  openers.get(number)();
}

byId("find-step").oninput = listSteps;
for (const button of document.querySelectorAll("[data-step]")) {
  button.onclick = following(() => showStep(Number(button.dataset.step)));
}
listSteps();
