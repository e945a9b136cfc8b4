// Draws one picture (see picture.py) as SVG. Text is only ever set as text, never as markup.

const BOX_WIDTH = 228, LINE_HEIGHT = 16;
// Layout time grows faster than the graph, so a larger one is drawn a sheet at a time.
const BOXES_PER_SHEET = 220;
// An arrow that passes more boxes than this starts at a tag beside its end: long lines only tangle.
const LONGEST_ARROW = 6;
// Below this scale no text can be read, so a graph that needs less to fit is shown as tiles.
const SMALLEST_SCALE = 0.5;
// A press that moves further than this many pixels is a drag, and no click.
const DRAG_DISTANCE = 4;

function element(tag, attributes = {}, ...children) {
  const node = tag.startsWith("svg:")
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4))
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") node.addEventListener("click", value);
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
  return [
    [box.file, ""],
    [box.size, ""],
    [box.left, "aside"],
    [clipList(box.operators || [], BOX_WIDTH - 22), "aside"],
    [box.graph && `in ${box.graph}`, "aside"],
    [box.inside, "inside"],
    [box.fault && `✕ ${box.fault}`, "fails"],
  ].filter(([text]) => text);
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
    Object.assign(this, { panel, picture, heaviest, onBox, onArrow, marks: null, selected: null, sheet: 0 });
    this.canvas = panel.querySelector(".canvas");
    this.sheets = Math.ceil(picture.boxes.length / BOXES_PER_SHEET);
    this.drawStrip();
    this.drawSheet(0);
    this.listen();
  }

  drawStrip() {
    this.strip = this.picture.boxes.map((box, index) => {
      const bar = element("i", { class: box.kind, onclick: (event) => this.goTo(index, event) });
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
      // Copies into a nested graph and out of it run side by side, and need the room.
      const room = arrow.link.some((index) => this.picture.boxes[index].graph) && arrow.label ? { minlen: 2, labelpos: "c" } : {};
      layout.setEdge(start, end, { ...label, ...room, arrow, weight: arrow.kind === "copy" ? 2 : 1 });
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
    Object.assign(this, { sheet, width, height, isTiled: false });
    this.panel.querySelector(".pager span").textContent = `sheet ${sheet + 1} of ${this.sheets}`;
    this.show([...this.arrows.values(), ...this.boxes.values(), ...tags]);
    this.zoom(this.readableScale());
    this.centre(this.boxes.get(first));
    this.canvas.scrollTop = 0;
  }

  // The whole model in reading order, with a tile for each partition and a mark before each that gets a copy.
  drawTiles() {
    const { boxes, arrows } = this.picture;
    const [margin, gap, toolsHeight, total] = [12, 9, 38, boxes.length - 2];
    const width = this.canvas.offsetWidth - 2 * margin - gap;
    const room = this.canvas.offsetHeight - 2 * margin - toolsHeight;
    const most = Math.max(1, Math.floor(width / (6.5 * String(total).length + 4 + gap)));
    const across = Math.min(most, Math.ceil(Math.sqrt((total * width) / (1.6 * Math.max(room, 1)))));
    const rows = Math.ceil(total / across);
    const [step, drop] = [width / across, Math.min(Math.max(room / rows, 20), 64)];
    const [tileWidth, tileHeight] = [step - gap, drop - Math.min(gap, drop / 5)];
    const copied = new Set(arrows.filter(({ kind }) => kind === "copy").map(({ link }) => link[1]));
    const tile = (box, index) => {
      const [x, y] = [margin + gap + step * (box.number % across), toolsHeight + margin + drop * Math.floor(box.number / across)];
      const middle = tileHeight / 2;
      const label = { x: tileWidth / 2, y: middle + 4, "text-anchor": "middle", class: box.fault ? "fails" : "" };
      return this.control(
        { class: `box tile ${box.kind}`, transform: `translate(${x},${y})` },
        { x, y },
        (event) => this.onBox(this, index, event),
        element("svg:rect", { width: tileWidth, height: tileHeight, rx: box.kind === "cpu" ? 0 : 8 }),
        element("svg:title", {}, `${box.title} #${box.number}: ${box.size}`),
        copied.has(index) && element("svg:polygon", { points: `-7,${middle - 4} -1,${middle} -7,${middle + 4}` }),
        element("svg:text", label, tileWidth > 44 ? `#${box.number}` : String(box.number)),
      );
    };
    this.boxes = new Map(boxes.slice(1, -1).map((box, number) => [number + 1, tile(box, number + 1)]));
    Object.assign(this, { arrows: new Map(), isTiled: true, width: width + margin + gap });
    this.height = margin + drop * rows + toolsHeight;
    this.show([...this.boxes.values()]);
    this.zoom(1);
  }

  show(drawn) {
    this.svg = element("svg:svg", { viewBox: `0 0 ${this.width} ${this.height}` }, drawn);
    this.canvas.replaceChildren(this.svg);
    this.controls = drawn.filter((group) => group.place);
    this.controls.sort((a, b) => a.place.y - b.place.y || a.place.x - b.place.x);
    this.makeTabStop(this.boxes.get(this.selected) ?? this.controls[0]);
    this.panel.querySelector(".pager").hidden = this.sheets === 1 || this.isTiled;
    this.panel.querySelector("[data-tool=fit]").setAttribute("aria-pressed", this.isTiled);
    this.mark(this.marks);
  }

  isInView(index) {
    const [view, edges] = [this.canvas.getBoundingClientRect(), this.boxes.get(index)?.getBoundingClientRect()];
    return Boolean(edges) && edges.bottom > view.top && edges.top < view.bottom;
  }

  // Shades the part of the strip whose boxes are on screen, so that it serves as a map.
  markInView() {
    const seen = this.strip.map((_, index) => this.isInView(index));
    const partly = seen.slice(1, -1).includes(false);
    this.strip.forEach((bar, index) => bar.classList.toggle("seen", partly && seen[index]));
  }

  drawBox(index, { x, y, width, height }) {
    const box = this.picture.boxes[index];
    const corner = box.kind.startsWith("device") || box.kind === "end" ? 14 : 0;
    const text = (row, kind, content, more = {}) =>
      element("svg:text", { x: 12, y: 19 + LINE_HEIGHT * row, class: kind, ...more }, content);
    return this.control(
      { class: `box ${box.kind}`, transform: `translate(${x - width / 2},${y - height / 2})` },
      { x, y },
      (event) => this.onBox(this, index, event),
      element("svg:rect", { width, height, rx: corner }),
      box.kind === "end"
        ? text(0, "title", box.title, { x: width / 2, "text-anchor": "middle" })
        : [text(0, "title", box.title), text(0, "aside", `#${box.number}`, { x: width - 12, "text-anchor": "end" })],
      boxLines(box).map(([content, kind], row) => text(row + 1, kind, clip(content, width - 22))),
    );
  }

  drawTag({ x, y, tag, start }) {
    const text = element("svg:text", { x, y: y + 4, "text-anchor": "middle" }, tag);
    return this.control({ class: "tag" }, { x, y }, (event) => this.goTo(start, event), text);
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
    const onclick = (event) => this.onArrow(this, arrow, event);
    return this.control({ class: `arrow ${arrow.kind}` }, { x, y }, onclick, parts, label);
  }

  control(attributes, place, onclick, ...children) {
    const group = element("svg:g", { ...attributes, onclick, role: "button", tabindex: -1 }, ...children);
    return Object.assign(group, { place, activate: onclick });
  }

  // Tab stops once in a graph, and the arrow keys move within it.
  makeTabStop(group) {
    this.tabStop?.setAttribute("tabindex", -1);
    this.tabStop = group;
    group?.setAttribute("tabindex", 0);
  }

  focus() {
    this.tabStop?.focus();
  }

  onKey(event) {
    const at = this.controls.indexOf(event.target);
    if (at < 0 || event.altKey || event.ctrlKey || event.metaKey) return;
    const last = this.controls.length - 1;
    const moves = { ArrowDown: at + 1, ArrowRight: at + 1, ArrowUp: at - 1, ArrowLeft: at - 1, Home: 0, End: last };
    if (event.key === "Enter" || event.key === " ") event.target.activate(event);
    else if (event.key in moves) this.controls[moves[event.key]]?.focus();
    else return;
    event.preventDefault();
  }

  // As wide as the panel allows, but never so small that the text can't be read.
  readableScale() {
    return Math.min(1, Math.max(0.85, (this.canvas.clientWidth - 18) / this.width));
  }

  // Keeps the middle of the view where it is, or the selected box if that is in view.
  zoom(scale) {
    const { canvas } = this;
    const across = (canvas.scrollLeft + canvas.clientWidth / 2) / canvas.scrollWidth;
    const down = (canvas.scrollTop + canvas.clientHeight / 2) / canvas.scrollHeight;
    const [isAtTop, kept] = [canvas.scrollTop === 0, this.isInView(this.selected) && this.boxes.get(this.selected)];
    this.scale = Math.min(Math.max(scale, SMALLEST_SCALE), 3);
    this.svg.setAttribute("width", this.width * this.scale);
    this.svg.setAttribute("height", this.height * this.scale);
    const top = isAtTop ? 0 : down * canvas.scrollHeight - canvas.clientHeight / 2;
    canvas.scrollTo(across * canvas.scrollWidth - canvas.clientWidth / 2, top);
    if (kept) this.centre(kept);
    this.markInView();
  }

  fit() {
    const whole = Math.min(1, this.canvas.clientWidth / this.width, this.canvas.clientHeight / this.height);
    if (this.sheets === 1 && whole >= SMALLEST_SCALE) this.zoom(whole);
    else if (this.picture.boxes.length > 2) this.drawTiles();
  }

  leaveTiles() {
    const index = this.selected ?? this.sheet * BOXES_PER_SHEET;
    this.drawSheet(Math.floor(index / BOXES_PER_SHEET));
    this.reveal(index);
  }

  // Dims all but the given sets of boxes and copies; with null, nothing.
  mark(marks) {
    this.marks = marks;
    if (!marks?.boxes.has(this.selected)) this.selected = null;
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

  // Scrolls the canvas alone: scrollIntoView would move the page too.
  centre(group) {
    const [view, edges] = [this.canvas.getBoundingClientRect(), group.getBoundingClientRect()];
    this.canvas.scrollBy(
      (edges.left + edges.right - view.left - view.right) / 2,
      (edges.top + edges.bottom - view.top - view.bottom) / 2,
    );
  }

  // Opening the details may have shrunk the canvas.
  select(index) {
    this.selected = index;
    if (this.boxes.has(index) && !this.isInView(index)) this.centre(this.boxes.get(index));
  }

  reveal(index) {
    if (!this.boxes.has(index)) this.drawSheet(Math.floor(index / BOXES_PER_SHEET));
    this.selected = index;
    this.makeTabStop(this.boxes.get(index));
    this.centre(this.boxes.get(index));
  }

  revealMarked() {
    const [first] = this.marks?.boxes ?? [];
    if (first !== undefined) this.reveal(first);
  }

  goTo(index, event) {
    this.reveal(index);
    this.focus();
    this.onBox(this, index, event);
  }

  listen() {
    const { canvas } = this;
    const tools = {
      in: () => (this.isTiled ? this.leaveTiles() : this.zoom(this.scale * 1.3)),
      out: () => this.isTiled || this.zoom(this.scale / 1.3),
      fit: () => (this.isTiled ? this.leaveTiles() : this.fit()),
      earlier: () => this.drawSheet(Math.max(this.sheet - 1, 0)),
      later: () => this.drawSheet(Math.min(this.sheet + 1, this.sheets - 1)),
    };
    for (const button of this.panel.querySelectorAll("[data-tool]")) {
      button.addEventListener("click", tools[button.dataset.tool]);
    }
    canvas.addEventListener("scroll", () => this.markInView());
    canvas.addEventListener("keydown", (event) => this.onKey(event));
    canvas.addEventListener("focusin", ({ target }) => target.place && this.makeTabStop(target));
    this.listenForDrags();
  }

  listenForDrags() {
    const { canvas } = this;
    let press = null;
    canvas.addEventListener("mousedown", ({ clientX, clientY, offsetX, offsetY, target }) => {
      const isOnScrollbar = target === canvas && (offsetX >= canvas.clientWidth || offsetY >= canvas.clientHeight);
      press = isOnScrollbar ? null : { clientX, clientY, left: canvas.scrollLeft, top: canvas.scrollTop, isDrag: false };
    });
    document.addEventListener("mousemove", (event) => {
      if (event.buttons !== 1) press = null;
      if (!press) return;
      const [across, down] = [event.clientX - press.clientX, event.clientY - press.clientY];
      press.isDrag ||= Math.hypot(across, down) > DRAG_DISTANCE;
      if (press.isDrag) canvas.scrollTo(press.left - across, press.top - down);
    });
    canvas.addEventListener("click", (event) => press?.isDrag && event.stopPropagation(), { capture: true });
  }
}
