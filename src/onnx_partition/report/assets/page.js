// The side column: causes, and the nodes and copies of whatever was clicked or searched for.

const ROWS_AT_ONCE = 150;
const details = document.getElementById("details");
const search = document.getElementById("search");
const pictures = JSON.parse(document.getElementById("pictures").textContent);
// One scale for all panels, so that an arrow's width can be compared across them.
const heaviest = pictures.flatMap(({ arrows }) => arrows).reduce((most, { weight }) => Math.max(most, weight || 0), 1);
const graphs = [...document.querySelectorAll(".panel")].map((panel, index) => {
  const graph = new Graph(panel, pictures[index], {
    heaviest,
    onBox: (box, reveal) => showBox(graph, box, reveal),
    onArrow: (arrow) => showArrow(graph, arrow),
  });
  return graph;
});

const prose = (text) => text.split("`").map((piece, index) => (index % 2 ? element("code", {}, piece) : piece));
const span = (kind, text) => text && element("span", { class: kind }, text);
const heading = (text) => element("h2", {}, text);
const where = (picture, text) => (picture.title ? `${picture.title}: ${text}` : text);
const indicesOf = (items, test) => items.flatMap((item, index) => (test(item) ? [index] : []));

function boxName(picture, index) {
  const box = picture.boxes[index];
  return box.kind === "end" ? box.title : `${box.title} ${picture.part} #${box.number}`;
}

function findingCard(graph, finding) {
  return element(
    "button",
    { class: "card", onclick: () => showFinding(graph, finding) },
    span(`code ${finding.severity}`, `${finding.severity}[${finding.code}]`),
    element("span", {}, prose(finding.message)),
    span("more", finding.cost),
    finding.help && element("span", { class: "help" }, element("b", {}, "help: "), prose(finding.help)),
  );
}

function row(graph, box, name, about) {
  return element("button", { class: "row", onclick: () => graph.reveal(box) }, span("name", name), span("more", about));
}

// A titled list that grows on request: a partition can hold thousands of nodes.
function list(title, indices, makeRow) {
  if (!indices.length) return [];
  const more = element("button", { class: "row" });
  const holder = element("div", { class: "rows" }, more);
  let shown = 0;
  more.onclick = () => {
    more.before(...indices.slice(shown, (shown += ROWS_AT_ONCE)).map(makeRow));
    more.textContent = `Show more (${(indices.length - shown).toLocaleString("en")} left)`;
    if (shown >= indices.length) more.remove();
  };
  more.onclick();
  return [heading(`${title} (${indices.length.toLocaleString("en")})`), holder];
}

function lists(graph, nodes, copies) {
  const { picture } = graph;
  return [
    ...list(where(picture, "Nodes"), nodes, (index) => {
      const [name, operator, box] = picture.nodes[index];
      return row(graph, box, name, `${operator}, in ${boxName(picture, box)}`);
    }),
    ...list(where(picture, "Copies"), copies, (index) => {
      const copy = picture.copies[index];
      return row(graph, copy.link[1], copy.tensor, `${copy.about}, ${copy.size}`);
    }),
  ];
}

function open(...content) {
  const back = element("button", { id: "back", onclick: showCauses }, "‹ All causes");
  details.replaceChildren(element("div", {}, back, ...content));
  details.parentElement.scrollTop = 0;
}

function markOnly(graph, boxes, copies) {
  for (const other of graphs) other.mark(other === graph ? { boxes: new Set(boxes), copies: new Set(copies) } : null);
}

function showCauses() {
  search.value = "";
  const sections = graphs.flatMap((graph) => {
    graph.mark(null);
    const cards = graph.picture.findings.map((finding) => findingCard(graph, finding));
    const hint = element("p", { class: "note" }, `None. Click a ${graph.picture.part} to see its nodes.`);
    if (graph.picture.part === "stage") return [];
    return [heading(where(graph.picture, "Causes")), ...(cards.length ? cards : [hint])];
  });
  details.replaceChildren(element("div", {}, sections));
}

function showBox(graph, index, reveal = false) {
  const { picture } = graph;
  const box = picture.boxes[index];
  const members = new Set(box.nodes);
  const copies = indicesOf(picture.copies, (copy) => copy.link.includes(index));
  const causes = picture.findings.filter((finding) => finding.nodes.some((node) => members.has(node)));
  markOnly(graph, [index], copies);
  if (reveal) graph.reveal(index);
  open(
    element("h3", {}, boxName(picture, index)),
    element("p", { class: "note" }, [box.size, box.graph && `in ${box.graph}`].filter(Boolean).join(", ")),
    causes.map((finding) => findingCard(graph, finding)),
    lists(graph, [], copies),
    lists(graph, box.nodes, []),
  );
}

function showArrow(graph, arrow) {
  const { picture } = graph;
  const causes = picture.findings.filter((finding) => finding.copies.some((copy) => arrow.copies.includes(copy)));
  const names = arrow.link.map((index) => boxName(picture, index));
  markOnly(graph, arrow.link, arrow.copies);
  open(
    element("h3", {}, `${names.slice(0, -1).join(", ")} → ${names.at(-1)}`),
    causes.map((finding) => findingCard(graph, finding)),
    lists(graph, [], arrow.copies),
  );
}

function showFinding(graph, finding) {
  const boxes = finding.nodes.map((node) => graph.picture.nodes[node][2]);
  markOnly(graph, boxes, finding.copies);
  if (boxes.length) graph.reveal(boxes[0]);
  const says = finding.says && element("p", { class: "footnote" }, `ONNX Runtime says: ${finding.says}`);
  open(findingCard(graph, finding), says, lists(graph, finding.nodes, finding.copies));
}

function showMatches() {
  const wanted = search.value.trim().toLowerCase();
  if (!wanted) return showCauses();
  const holds = (text) => text.toLowerCase().includes(wanted);
  const found = graphs.flatMap((graph) => {
    const { picture } = graph;
    const nodes = indicesOf(picture.nodes, ([name, operator, , outputs]) => [name, operator, outputs].some(holds));
    const copies = indicesOf(picture.copies, (copy) => holds(copy.tensor));
    const boxes = nodes.map((node) => picture.nodes[node][2]);
    graph.mark({ boxes: new Set(boxes), copies: new Set(copies) });
    if (boxes.length) graph.reveal(boxes[0]);
    return lists(graph, nodes, copies);
  });
  open(found.length ? found : element("p", { class: "footnote" }, "Nothing matches. The optimiser may have removed it."));
}

search.oninput = showMatches;
document.onkeydown = (event) => {
  if (event.key === "Escape") showCauses();
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
};
document.getElementById("theme").onclick = () => {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
};
showCauses();
