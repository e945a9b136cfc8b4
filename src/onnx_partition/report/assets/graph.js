// Draws one picture (see picture.py) as SVG. Text is only ever set as text, never as markup.

const BOX_WIDTH = 228, LINE_HEIGHT = 16;
// Layout time grows faster than the graph, so a larger one is drawn a sheet at a time.
const BOXES_PER_SHEET = 220;
// An arrow that passes more boxes than this starts at a tag beside its end: long lines only tangle.
const LONGEST_ARROW = 6;

function element(tag, attributes = {}, ...children) {
  const node = tag.startsWith("svg:")
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4))
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") node.onclick = value;
    else node.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `12px ${getComputedStyle(document.body).fontFamily}`;

function clip(text, width) {
  if (ruler.measureText(text).width <= width) return text;
  let kept = text.slice(0, 60);
  while (kept && ruler.measureText(`${kept}…`).width > width) kept = kept.slice(0, -1);
  return `${kept}…`;
}

// As many whole items as fit.
function clipList(items, width) {
  const first = (count) => items.slice(0, count).join(", ") + (count < items.length ? ", …" : "");
  let count = items.length;
  while (count > 1 && ruler.measureText(first(count)).width > width) count--;
  return first(count);
}

function boxLines(box) {
  const lines = [[box.size, ""], [clipList(box.operators || [], BOX_WIDTH - 22), "aside"], [box.graph && `in ${box.graph}`, "aside"]];
  return [...lines, [box.inside, "inside"], [box.fails && "✕ fails here", "fails"]].filter(([text]) => text);
}

// A curve that is guided by the inner points and passes through the two ends.
function curve(points) {
  let path = `M${points[0].x},${points[0].y}`;
  for (let i = 1; i < points.length - 1; i++) {
    const [point, next] = [points[i], points[i + 1]];
    const end = i === points.length - 2 ? next : { x: (point.x + next.x) / 2, y: (point.y + next.y) / 2 };
    path += `Q${point.x},${point.y} ${end.x},${end.y}`;
  }
  return path;
}

// Several arrows into one box, as one.
function bundle(arrows) {
  const copying = arrows.filter((arrow) => arrow.copies.length);
  if (copying.length <= 1) return copying[0] || arrows[0];
  const copies = copying.flatMap((arrow) => arrow.copies);
  return {
    link: [...copying.map(({ link }) => link[0]), arrows[0].link[1]],
    kind: copying.some((arrow) => arrow.kind === "copy") ? "copy" : "edge",
    label: `${copies.length} copies`,
    weight: copying.reduce((sum, arrow) => sum + arrow.weight, 0),
    copies,
  };
}

class Graph {
  constructor(panel, picture, { heaviest, onBox, onArrow }) {
    Object.assign(this, { panel, picture, heaviest, onBox, onArrow, marks: null, sheet: 0 });
    this.canvas = panel.querySelector(".canvas");
    this.sheets = Math.ceil(picture.boxes.length / BOXES_PER_SHEET);
    this.drawStrip();
    this.drawSheet(0);
    this.listen();
  }

  drawStrip() {
    this.strip = this.picture.boxes.map((box, index) => {
      const bar = element("i", { class: box.kind, onclick: () => this.onBox(index, true) });
      bar.style.flexGrow = Math.sqrt(box.nodes.length);
      return bar;
    });
    const holder = this.panel.querySelector(".strip");
    if (this.strip.length < 60) holder.style.gap = "1px";
    for (const bar of this.strip) holder.append(bar);
  }

  layOut(first, last) {
    const layout = new dagre.graphlib.Graph();
    layout.setGraph({ nodesep: 28, edgesep: 14, ranksep: 34, marginx: 20, marginy: 16 });
    for (let index = first; index < last; index++) {
      const box = this.picture.boxes[index];
      const height = 28 + LINE_HEIGHT * boxLines(box).length;
      layout.setNode(index, { width: box.kind === "end" ? 84 : BOX_WIDTH, height });
    }
    const connect = (start, end, arrow) => {
      const label = arrow.label ? { width: 7.5 * arrow.label.length, height: 12, labeloffset: 10 } : {};
      layout.setEdge(start, end, { ...label, arrow, weight: arrow.kind === "copy" ? 2 : 1 });
    };
    const onSheet = (index) => first <= index && index < last;
    const isNear = ({ link: [start, end] }) =>
      onSheet(start) && (last - first <= 3 * LONGEST_ARROW || Math.abs(end - start) <= LONGEST_ARROW);
    const far = new Map();
    for (const arrow of this.picture.arrows.filter(({ link }) => onSheet(link[1]))) {
      const end = arrow.link[1];
      if (isNear(arrow)) connect(...arrow.link, arrow);
      else far.set(end, [...(far.get(end) || []), arrow]);
    }
    for (const [end, arrows] of far) {
      const starts = arrows.map(({ link }) => this.picture.boxes[link[0]]);
      const tag = clip(`from ${starts.map((box) => (box.kind === "end" ? "inputs" : `#${box.number}`)).join(", ")}`, 110);
      layout.setNode(`tag${end}`, { width: ruler.measureText(tag).width + 8, height: 18, tag, start: arrows[0].link[0] });
      connect(`tag${end}`, end, bundle(arrows));
    }
    dagre.layout(layout);
    return layout;
  }

  drawSheet(sheet) {
    const first = sheet * BOXES_PER_SHEET;
    const layout = this.layOut(first, Math.min(first + BOXES_PER_SHEET, this.picture.boxes.length));
    const { width, height } = layout.graph();
    const isTag = (key) => key.startsWith("tag");
    const indices = layout.nodes().filter((key) => !isTag(key)).map(Number);
    const tags = layout.nodes().filter(isTag).map((key) => this.drawTag(layout.node(key)));
    this.boxes = new Map(indices.map((index) => [index, this.drawBox(index, layout.node(index))]));
    this.arrows = new Map(layout.edges().map((key) => layout.edge(key)).map((e) => [e.arrow, this.drawArrow(e)]));
    const drawn = [...this.arrows.values(), ...this.boxes.values(), ...tags];
    this.svg = element("svg:svg", { viewBox: `0 0 ${width} ${height}` }, drawn);
    Object.assign(this, { sheet, width, height });
    this.canvas.replaceChildren(this.svg);
    const pager = this.panel.querySelector(".pager");
    pager.hidden = this.sheets === 1;
    pager.querySelector("span").textContent = `sheet ${sheet + 1} of ${this.sheets}`;
    this.zoom(this.readableScale());
    this.boxes.get(first).scrollIntoView({ block: "nearest", inline: "center" });
    this.mark(this.marks);
    this.markInView();
  }

  // Shades the part of the strip whose boxes are on screen, so that it serves as a map.
  markInView() {
    const view = this.canvas.getBoundingClientRect();
    const isInView = (index) => {
      const edges = this.boxes.get(index)?.getBoundingClientRect();
      return Boolean(edges) && edges.bottom > view.top && edges.top < view.bottom;
    };
    const seen = this.strip.map((_, index) => isInView(index));
    const partly = seen.includes(false);
    this.strip.forEach((bar, index) => bar.classList.toggle("seen", partly && seen[index]));
  }

  drawBox(index, { x, y, width, height }) {
    const box = this.picture.boxes[index];
    const corner = box.kind.startsWith("device") || box.kind === "end" ? 14 : 0;
    const text = (row, kind, content, more = {}) =>
      element("svg:text", { x: 12, y: 19 + LINE_HEIGHT * row, class: kind, ...more }, content);
    return this.control(
      { class: `box ${box.kind}`, transform: `translate(${x - width / 2},${y - height / 2})` },
      () => this.onBox(index),
      element("svg:rect", { width, height, rx: corner }),
      box.kind === "end"
        ? text(0, "title", box.title, { x: width / 2, "text-anchor": "middle" })
        : [text(0, "title", box.title), text(0, "aside", `#${box.number}`, { x: width - 12, "text-anchor": "end" })],
      boxLines(box).map(([content, kind], row) => text(row + 1, kind, clip(content, width - 22))),
    );
  }

  drawTag({ x, y, tag, start }) {
    const text = element("svg:text", { x, y: y + 4, "text-anchor": "middle" }, tag);
    return this.control({ class: "tag" }, () => this.onBox(start, true), text);
  }

  drawArrow({ arrow, points, x, y }) {
    const thickness = arrow.kind === "flow" ? 1 : 1.5 + 6.5 * Math.sqrt(Math.min(arrow.weight / this.heaviest, 1));
    const [before, tip] = points.slice(-2);
    const angle = Math.atan2(tip.y - before.y, tip.x - before.x);
    const head = 5 + thickness;
    const neck = { x: tip.x - head * Math.cos(angle), y: tip.y - head * Math.sin(angle) };
    const parts = [
      element("svg:path", { d: curve([...points.slice(0, -1), neck]), "stroke-width": thickness }),
      element("svg:polygon", {
        points: `0,0 ${-head - 1},${head * 0.6} ${-head - 1},${-head * 0.6}`,
        transform: `translate(${tip.x},${tip.y}) rotate(${(angle * 180) / Math.PI})`,
      }),
    ];
    if (arrow.kind === "flow") return element("svg:g", { class: "arrow flow" }, parts);
    const label = element("svg:text", { x, y: y + 4, "text-anchor": "middle" }, arrow.label);
    return this.control({ class: `arrow ${arrow.kind}` }, () => this.onArrow(arrow), parts, label);
  }

  control(attributes, onclick, ...children) {
    const group = element("svg:g", { ...attributes, onclick, role: "button", tabindex: 0 }, ...children);
    group.onkeydown = (event) => event.key === "Enter" && onclick();
    return group;
  }

  // As wide as the panel allows, but never so small that the text can't be read.
  readableScale() {
    return Math.min(1, Math.max(0.85, (this.canvas.clientWidth - 18) / this.width));
  }

  zoom(scale) {
    const { canvas } = this;
    const across = (canvas.scrollLeft + canvas.clientWidth / 2) / canvas.scrollWidth;
    const down = canvas.scrollTop / canvas.scrollHeight;
    this.scale = Math.min(Math.max(scale, 0.02), 3);
    this.svg.setAttribute("width", this.width * this.scale);
    this.svg.setAttribute("height", this.height * this.scale);
    canvas.scrollTo(across * canvas.scrollWidth - canvas.clientWidth / 2, down * canvas.scrollHeight);
    this.markInView();
  }

  // Dims all but the given sets of boxes and copies; with null, nothing.
  mark(marks) {
    this.marks = marks;
    const outside = (index) => Boolean(marks) && !marks.boxes.has(index);
    this.strip.forEach((bar, index) => bar.classList.toggle("dimmed", outside(index)));
    for (const [index, group] of this.boxes) {
      group.classList.toggle("dimmed", outside(index));
      group.classList.toggle("marked", Boolean(marks) && !outside(index));
    }
    for (const [arrow, group] of this.arrows) {
      group.classList.toggle("dimmed", Boolean(marks) && !arrow.copies.some((copy) => marks.copies.has(copy)));
    }
  }

  reveal(index) {
    if (!this.boxes.has(index)) this.drawSheet(Math.floor(index / BOXES_PER_SHEET));
    this.boxes.get(index).scrollIntoView({ block: "center", inline: "center" });
  }

  listen() {
    const { canvas } = this;
    const whole = () => Math.min(1, canvas.clientWidth / this.width, canvas.clientHeight / this.height);
    const tools = {
      in: () => this.zoom(this.scale * 1.3),
      out: () => this.zoom(this.scale / 1.3),
      fit: () => this.zoom(this.scale < this.readableScale() ? this.readableScale() : whole()),
      earlier: () => this.drawSheet(Math.max(this.sheet - 1, 0)),
      later: () => this.drawSheet(Math.min(this.sheet + 1, this.sheets - 1)),
    };
    for (const button of this.panel.querySelectorAll("[data-tool]")) button.onclick = tools[button.dataset.tool];
    canvas.onscroll = () => this.markInView();
    canvas.onmousemove = (event) => event.buttons === 1 && canvas.scrollBy(-event.movementX, -event.movementY);
  }
}
