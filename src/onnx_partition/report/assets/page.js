// The column beside the graphs: the report, and in its place whatever was picked or searched for.

const ROWS_AT_ONCE = 50;
const [column, report, details, search, announcer] = ["column", "report", "details", "search", "status"].map((id) =>
  document.getElementById(id),
);
const scenes = JSON.parse(document.getElementById("pictures").textContent);
const drawnScenes = new Map();
let graphs = [], cards = null;
// What is open, innermost last. Each step knows where the focus and the column were before it.
let trail = [];

const count = (number) => number.toLocaleString("en");
const heading = (text) => element("h2", {}, text);
const where = (graph, text) => (graphs.length > 1 ? `${graph.picture.title}: ${text}` : text);
const paragraph = (kind, ...content) => element("p", { class: kind }, ...content);
const link = (text, onclick, kind = "") => element("button", { type: "button", class: `link ${kind}`, onclick }, text);

function prose(text) {
  const pieces = text.split("`");
  return pieces.length % 2 ? pieces.map((piece, index) => (index % 2 ? element("code", {}, piece) : piece)) : text;
}

function boxName(picture, index) {
  const box = picture.boxes[index];
  return box.kind === "end" ? box.title : `${box.title} ${picture.part} #${box.number}`;
}

// The report has a card for every cause.
const cardOf = (graph, index) => cards.querySelector(`[data-cause="${graphs.indexOf(graph)}-${index}"]`);
const cardsOf = (graph, indices) => indices.map((index) => cardOf(graph, index).cloneNode(true));

function boxLink(graph, index) {
  const { boxes, part } = graph.picture;
  const text = boxes[index].kind === "end" ? boxes[index].title : `${part} #${boxes[index].number}`;
  return link(`${text} ›`, (event) => {
    if (document.body.dataset.view === "report") showView(String(graphs.indexOf(graph)));
    showBox(graph, index, event);
    graph.reveal(index);
  });
}

function nodeRow(graph, index) {
  const { picture } = graph;
  const node = picture.nodes[index];
  const provider = picture.providers[node.provider];
  const [reason, cure] = picture.reasons[node.reason];
  const causes = indicesOf(picture.causes, (cause) => cause.severity !== "note" && cause.nodes.includes(index));
  const help = (cause) => {
    const { severity, code } = picture.causes[cause];
    const words = cardOf(graph, cause).querySelector('[data-label="help"]')?.cloneNode(true).childNodes ?? [];
    const label = link(`${severity}[${code}]`, (event) => showCause(graph, cause, event), `code ${severity}`);
    return paragraph("help", label, " ", [...words]);
  };
  const placed = node.box > 0 && [" on ", element("span", { class: `provider ${provider.kind}` }, provider.title)];
  return element(
    "div",
    { class: "row" },
    node.box > 0 && boxLink(graph, node.box),
    paragraph("name", node.name),
    paragraph("", node.operator, placed),
    node.origins.length > 0 && paragraph("more", `Made from ${node.origins.join(", ")}`),
    paragraph("more reason", prose(reason)),
    cure && paragraph("help", element("b", {}, "help: "), prose(cure)),
    causes.map(help),
  );
}

function copyRow(graph, index) {
  const copy = graph.picture.copies[index];
  const about = paragraph("more", `${copy.about}, ${copy.size}`);
  return element("div", { class: "row" }, boxLink(graph, copy.link[1]), paragraph("name", copy.tensor), about);
}

// A titled list that grows on request: a partition can hold thousands of nodes.
function list(graph, title, indices, makeRow) {
  if (!indices.length) return [];
  const more = element("button", { type: "button" });
  const holder = element("div", { class: "rows" }, more);
  let shown = 0;
  const grow = () => {
    const rows = indices.slice(shown, (shown += ROWS_AT_ONCE)).map((index) => makeRow(graph, index));
    more.before(...rows);
    more.textContent = `Show more (${count(indices.length - shown)} left)`;
    if (shown >= indices.length) more.remove();
    return rows[0];
  };
  more.onclick = () => grow().querySelector("button")?.focus();
  grow();
  return [heading(`${where(graph, title)} (${count(indices.length)})`), holder];
}

function lists(graph, { nodes = [], copies = [] }, nodesTitle = "Nodes", copiesTitle = "Copies") {
  return [...list(graph, nodesTitle, nodes, nodeRow), ...list(graph, copiesTitle, copies, copyRow)];
}

function marksOf(graph, { boxes = [], nodes = [], copies = [] }) {
  const holding = nodes.map((node) => graph.picture.nodes[node].box).filter(Boolean);
  return [graph, { boxes: new Set([...boxes, ...holding]), copies: new Set(copies) }];
}

// Shows the trail's last step, or the report.
function showStep() {
  const step = trail.at(-1);
  details.replaceChildren(step?.content ?? "");
  report.hidden = Boolean(step);
  details.hidden = !step;
  document.body.classList.toggle("open", Boolean(step));
  for (const graph of graphs) graph.mark(step?.marks.get(graph) ?? null);
}

// What is opened from the details goes on top of them; anything else takes their place.
function open(opener, takesFocus, marks, title, ...content) {
  const isNested = details.contains(opener);
  const scroll = isNested || !trail.length ? column.scrollTop : trail[0].scroll;
  if (!isNested) trail = [];
  if (!isNested && opener !== search) search.value = "";
  const back = element("button", { type: "button", id: "back", onclick: close }, "‹ Back");
  const head = element("h3", { tabindex: -1 }, title);
  const body = element("div", {}, element("div", { class: "bar" }, back), head, ...content);
  trail.push({ opener, scroll, marks: new Map(marks), content: body });
  showStep();
  column.scrollTop = 0;
  if (takesFocus) head.focus();
}

// The mouse leaves the focus in the graph, for the keys that scroll it.
function openFrom(event, ...rest) {
  const opener = event.target.closest("button, [role=button]") ?? document.activeElement;
  open(opener, column.contains(opener) || event.type === "keydown", ...rest);
}

function close() {
  const step = trail.pop();
  if (!step) return;
  if (!trail.length) search.value = "";
  showStep();
  if (column.contains(step.opener) && !trail.length) showView("report");
  column.scrollTop = step.scroll;
  step.opener.focus({ preventScroll: true });
}

function boxAbout(box) {
  const about = [box.size, box.left, box.graph && `in ${box.graph}`].filter(Boolean).join(", ");
  return [box.file && paragraph("name", box.file), paragraph("note", about)];
}

function showBox(graph, index, event) {
  const { picture } = graph;
  const box = picture.boxes[index];
  const members = new Set(box.nodes);
  const copies = indicesOf(picture.copies, (copy) => copy.link.includes(index));
  const causes = indicesOf(picture.causes, (cause) => cause.nodes.some((node) => members.has(node)));
  const marks = [marksOf(graph, { boxes: [index], copies })];
  const content = [boxAbout(box), cardsOf(graph, causes), lists(graph, { copies }), lists(graph, box)];
  openFrom(event, marks, where(graph, boxName(picture, index)), ...content);
  graph.select(index);
}

function showArrow(graph, arrow, event) {
  const { picture } = graph;
  const causes = indicesOf(picture.causes, (cause) => cause.copies.some((copy) => arrow.copies.includes(copy)));
  const names = arrow.link.map((index) => boxName(picture, index));
  const marks = [marksOf(graph, { boxes: arrow.link, copies: arrow.copies })];
  const title = where(graph, `${names.slice(0, -1).join(", ")} → ${names.at(-1)}`);
  openFrom(event, marks, title, cardsOf(graph, causes), lists(graph, arrow));
  graph.select(arrow.link.at(-1));
}

function showCause(graph, index, event) {
  const cause = graph.picture.causes[index];
  const [card] = cardsOf(graph, [index]);
  for (const told of card.querySelectorAll('button, [data-label="at"]')) told.remove();
  openFrom(event, [marksOf(graph, cause)], where(graph, "Cause"), card, lists(graph, cause));
  graph.revealMarked();
}

function showMatches() {
  const words = search.value.trim();
  if (!words) {
    trail.splice(1);
    return close();
  }
  const found = graphs.map((graph) => ({ graph, ...matches(graph.picture, words) }));
  const marks = found.map(({ graph, boxes, exact, other }) => {
    const best = exact.nodes.length + exact.copies.length ? exact : other;
    const readers = best.nodes.length ? [] : best.copies.map((copy) => graph.picture.copies[copy].link[1]);
    return marksOf(graph, boxes.length ? { boxes } : { ...best, boxes: readers });
  });
  const all = found.flatMap(({ exact, other }) => [exact, other]);
  const total = all.reduce((sum, { nodes, copies }) => sum + nodes.length + copies.length, 0);
  const content = [
    ...found.flatMap(({ graph, exact }) => lists(graph, exact, "Nodes of this name", "Copies of this name")),
    ...found.flatMap(({ graph, boxes, causes, other }) => [
      ...boxes.flatMap((box) => [heading(where(graph, boxName(graph.picture, box))), ...boxAbout(graph.picture.boxes[box])]),
      ...cardsOf(graph, causes),
      ...lists(graph, other),
    ]),
  ];
  const title = total ? `${count(total)} ${total === 1 ? "match" : "matches"}` : "Nothing matches";
  open(search, false, marks, title, content.length ? content : paragraph("note", "The optimiser may have removed it."));
  announcer.textContent = title;
  for (const graph of graphs) graph.revealMarked();
}

// A narrow window has room for the report or for one graph.
function showView(view) {
  document.body.dataset.view = view;
  for (const tab of document.querySelectorAll("nav button")) tab.setAttribute("aria-pressed", tab.dataset.view === view);
  graphs.forEach((graph, index) => graph.panel.classList.toggle("current", String(index) === view));
}

function drawScene(holder, pictures) {
  // One scale for all panels, so that an arrow's width can be compared across them.
  const heaviest = pictures.flatMap(({ arrows }) => arrows).reduce((most, { weight }) => Math.max(most, weight || 0), 1);
  return [...holder.children].map((panel, index) => new Graph(panel, pictures[index], { heaviest, onBox: showBox, onArrow: showArrow }));
}

function showScene(number) {
  const [reports, holders] = ["#report", "#graphs"].map((part) => document.querySelectorAll(`${part} .scene`));
  for (const parts of [reports, holders]) parts.forEach((part, index) => (part.hidden = index !== number));
  if (!drawnScenes.has(number)) drawnScenes.set(number, drawScene(holders[number], scenes[number]));
  [graphs, cards, trail] = [drawnScenes.get(number), reports[number], []];
  showView(document.body.dataset.view);
  showStep();
  if (search.value) showMatches();
}

column.addEventListener("click", (event) => {
  const card = event.target.closest(".card > button")?.parentElement;
  if (!card) return;
  const [panel, cause] = card.dataset.cause.split("-").map(Number);
  showCause(graphs[panel], cause, event);
});
search.addEventListener("input", showMatches);
search.addEventListener("keydown", (event) => {
  if (!["Enter", "ArrowDown"].includes(event.key) || !search.value) return;
  event.preventDefault();
  details.querySelector("h3")?.focus();
});
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey) return;
  if (event.key === "Escape") {
    event.preventDefault(); // A search field would also clear itself.
    close();
  } else if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus();
    search.select();
  }
});
for (const tab of document.querySelectorAll("nav button")) {
  tab.addEventListener("click", () => {
    showView(tab.dataset.view);
    graphs[tab.dataset.view]?.revealMarked();
  });
}
document.getElementById("scene")?.addEventListener("change", (event) => showScene(event.target.selectedIndex));
document.getElementById("skip").addEventListener("click", () => graphs[0].focus());
document.getElementById("theme").addEventListener("click", () => {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
});
showScene(document.getElementById("scene")?.selectedIndex ?? 0);
