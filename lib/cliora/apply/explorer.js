// The explorer's view: for each system, its picture, its tree and its mistakes. explorer_widgets.py says what it is sent.
// All text goes in as text nodes, never as markup.

const FONT = 14, GAP = 12, SLANTED_PITCH = 20, LANE = 17, LONGEST_WORD = 24, GRID = 96, EDGE = 6, LABEL = 20;
const KEY = "Point at a node, a word or a box; click to select it. A node has its probability, and the colour of its box. " +
  "The picture is bright where it attends. In red: a missed constituent (dashed) and a phrase in the wrong box (■).";
const SVG_TAGS = new Set(["svg", "g", "path", "rect", "circle", "text"]);
const CLIENT = Math.random();  // so that only the tab that asked for a file downloads it
const ruler = document.createElement("canvas").getContext("2d");

function make(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter(Boolean));
  return element;
}

const same = (a, b) => String(a) === String(b);
const isWrongBox = (item) => "lane" in item && Boolean(item.box);
const classes = (names) => Object.keys(names).filter((name) => names[name]).join(" ");
const rectangle = ([x, y, x2, y2], attributes) => make("rect", { x, y, width: x2 - x, height: y2 - y, ...attributes });

/** The picture gives way to a long caption, down to a size at which its boxes can still be told apart. */
function pictureWidth({ frame: [width, height], tokens }, room) {
  return Math.min(300, (340 * width) / height, Math.max(180, room - 70 - LABEL - tokens.length * SLANTED_PITCH));
}

/** Where each word's column begins. Words that do not fit `room` side by side are slanted, never shrunk. */
function columns(words, room) {
  ruler.font = `${FONT}px sans-serif`;
  const widths = words.map((word) => ruler.measureText(word).width);
  const slanted = widths.reduce((sum, width) => sum + width + GAP, 0) > room && words.length > 1;
  const reach = widths.map((width) => width * Math.SQRT1_2);
  const edges = [slanted ? Math.max(0, ...reach.map((own, k) => own - k * SLANTED_PITCH)) : 0];
  const pitch = Math.max(SLANTED_PITCH, (room - edges[0]) / words.length);
  for (const width of widths) edges.push(edges.at(-1) + (slanted ? pitch : width + GAP));
  return { edges, slanted, depth: slanted ? Math.max(...reach) + 24 : 32 };
}

/** The tree over its words, and under them a bracket for each mistake. `bind` makes an element stand for an item. */
function drawTree(row, room, bind) {
  const letters = row.tokens.map((token) => [...token]);
  const words = letters.map((own) => own.slice(0, LONGEST_WORD).join("") + (own.length > LONGEST_WORD ? "…" : ""));
  const { edges, slanted, depth } = columns(words, room - LABEL);
  const places = [], roots = [];
  for (const node of [...row.nodes].reverse()) {  // children before their parent, right to left
    const [i, j] = node.span, children = [];
    while (roots.length && roots.at(-1).node.span[1] <= j) children.push(roots.pop());
    const x = children.length ? (children[0].x + children.at(-1).x) / 2 : (edges[i] + edges[j]) / 2;
    roots.push({ node, children, x, level: Math.max(-1, ...children.map((child) => child.level)) + 1 });
    places.push(roots.at(-1));
  }
  const levels = roots[0].level, step = Math.max(15, Math.min(28, 170 / levels)), base = 14 + levels * step;
  const branches = make("g"), marks = make("g");
  for (const { node, children, x, level } of places) {
    const [i, j] = node.span, y = base - level * step;
    const d = children.map((child) => `M${x},${y}H${child.x}V${base - child.level * step}`).join("");
    if (d) branches.append(bind(make("path", { d, class: "branch" }), node, "branch"));
    const mark = make("g", { class: classes({ node: true, guess: node.guess }), "data-span": node.span });
    mark.append(
      rectangle([(children[0]?.x ?? x) - 8, y - 7, (children.at(-1)?.x ?? x) + 8, y + 7], { class: "target" }),
      make("circle", { cx: x, cy: y, r: 10, class: "ring" }),
      make("circle", { cx: x, cy: y, r: level ? 6 : 4, class: "dot", style: `--colour:${node.colour ?? "#9a9a9a"}` }),
    );
    if (node.crosses) mark.append(make("path", { d: `M${x - 3},${y - 3}l6,6m0,-6l-6,6`, class: "cross" }));
    if (node.confidence) marks.append(make("text", { x: x + 9, y: y - 5, class: "confidence" }, node.confidence));
    if (!level) {
      const at = slanted ? `translate(${x + 4},${base + 16}) rotate(-45)` : `translate(${x},${base + 24})`;
      const look = { transform: at, "text-anchor": slanted ? "end" : "middle", "font-size": FONT };
      const word = make("text", { ...look, class: classes({ word: true, unknown: row.unknown.includes(i) }) }, words[i]);
      mark.append(bind(word, node, "word"));
    }
    marks.append(bind(mark, node));
  }
  for (const mistake of row.mistakes) {
    const [i, j] = mistake.span, y = base + depth + 8 + mistake.lane * LANE, [x, x2] = [edges[i] + 3, edges[j] - 3];
    const mark = make("g", { class: `mistake ${mistake.box ? "wrong-box" : "missed"}`, "data-span": mistake.span });
    mark.append(rectangle([x, y - 8, x2, y + 8], { class: "target" }), make("path", { d: `M${x},${y - 6}V${y}H${x2}v-6` }));
    if (mistake.box) mark.append(rectangle([(x + x2) / 2 - 4, y - 4, (x + x2) / 2 + 4, y + 4], { class: "square" }));
    marks.append(bind(mark, mistake));
  }
  const height = base + depth + Math.max(0, ...row.mistakes.map((mistake) => mistake.lane + 1)) * LANE;
  return make("svg", { width: edges.at(-1) + LABEL, height, class: "tree" }, branches, marks);
}

/** Darkens `canvas` except where the `weights` fall on the `regions`. */
function shade(canvas, [width, height], regions, weights) {
  const light = new Float32Array(GRID * GRID), pixels = new ImageData(GRID, GRID);
  weights?.forEach((weight, m) => {
    const cell = (at, k) => Math.min(GRID, Math.max(0, Math.round((at * GRID) / (k % 2 ? height : width))));
    const [x1, y1, x2, y2] = regions[m].map(cell);
    for (let y = y1; y < y2; y++) for (let x = x1; x < x2; x++) light[y * GRID + x] += weight;
  });
  const peak = Math.max(...light);
  if (peak) light.forEach((own, k) => (pixels.data[4 * k + 3] = 140 * (1 - own / peak)));
  canvas.getContext("2d").putImageData(pixels, 0, 0);
}

/** The picture with every box, and a function that lights one item's. */
function drawPicture(row, source, room, bind) {
  const [width, height] = row.frame, canvas = make("canvas", { width: GRID, height: GRID }), lit = make("g");
  const boxes = make("svg", { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none" });
  const area = ({ box }) => (box[2] - box[0]) * (box[3] - box[1]);
  const drawn = new Map(row.nodes.filter((node) => node.colour).map((node) => [String(node.box), node]));
  for (const node of [...drawn.values()].sort((a, b) => area(b) - area(a))) {
    const look = { class: classes({ box: true, guess: node.guess }), style: `--colour:${node.colour}` };
    boxes.append(bind(rectangle(node.box, look), node));
  }
  const wrong = row.mistakes.filter(isWrongBox), pixel = width / pictureWidth(row, room);
  wrong.forEach((mistake, k) => {  // those that share a box lie one within another, so that each can be clicked
    const [x1, y1, x2, y2] = mistake.box, earlier = wrong.slice(0, k).filter(({ box }) => same(box, mistake.box)).length;
    const inset = Math.min(EDGE * pixel * earlier, (x2 - x1) / 2.5, (y2 - y1) / 2.5);
    const box = [x1 + inset, y1 + inset, x2 - inset, y2 - inset], edge = { class: "edge", "stroke-width": EDGE };
    boxes.append(bind(make("g", { "data-span": mistake.span }, rectangle(box, { class: "wrong" }), rectangle(box, edge)), mistake));
  });
  boxes.append(lit);
  const style = `aspect-ratio:${width}/${height};width:${pictureWidth(row, room)}px`;
  const image = source && make("img", { src: source, alt: "the caption's picture" });
  function light(item) {
    shade(canvas, row.frame, row.regions, item?.guess ? null : item?.attention);
    lit.replaceChildren();
    if (!item?.box) return;
    const style = `--colour:${item.colour ?? ("lane" in item ? "var(--wrong)" : "#ffc400")}`;
    lit.append(rectangle(item.box, { class: "halo" }), rectangle(item.box, { class: classes({ lit: true, guess: item.guess }), style }));
    if (item.reference) lit.append(...["under", "reference"].map((name) => rectangle(item.reference, { class: name })));
  }
  return [make("div", { class: "picture", style }, image, canvas, boxes), light];
}

/** One system's panel, and a function that shows the selected span and the item under the pointer. */
function drawRow(row, index, model, room, point) {
  const bound = [];
  function bind(element, item, rule = "itself") {
    bound.push([element, item, rule]);
    if (rule !== "itself") return element;
    element.addEventListener("pointerenter", () => point(item));
    element.addEventListener("pointerleave", () => point(null));
    element.addEventListener("click", () => {
      model.set("selected", item.span);
      model.set("wrong_box", isWrongBox(item));
      model.save_changes();
    });
    return element;
  }
  const saves = Object.entries(model.get("formats")).map(([suffix, label]) => {
    const button = make("button", { class: "jupyter-button", title: `Download ${row.title}'s parse as ${label}` }, label);
    button.addEventListener("click", () => model.send({ row: index, suffix, client: CLIENT }));
    return button;
  });
  const [picture, light] = row.frame ? drawPicture(row, model.get("picture"), room, bind) : [];
  const caption = make("div", { class: "caption" }), note = make("div", { class: "note" });
  const tree = make("div", { class: "scroll" }, drawTree(row, room - (picture ? pictureWidth(row, room) + 20 : 4), bind));
  const heading = make("header", {}, make("b", {}, row.title), make("span", {}, row.summary), "Save", ...saves);

  function show(selected, pointed) {
    const span = pointed?.span ?? selected, own = [...row.nodes, ...row.mistakes];
    // A span may be a node or a missed constituent, and a wrong box as well, which then comes last.
    const at = (place, wrongBox) => own.filter((other) => same(other.span, place)).at(wrongBox ? -1 : 0);
    const chosen = at(selected, model.get("wrong_box"));
    const item = own.includes(pointed) ? pointed : pointed ? at(span, isWrongBox(pointed)) : chosen;
    for (const [element, other, rule] of bound) {
      const inside = span[0] <= other.span[0] && other.span[1] <= span[1];
      const active = { itself: other === item, word: inside, branch: inside && row.nodes.includes(item) }[rule];
      element.classList.toggle("active", active);
      element.classList.toggle("selected", rule === "itself" && other === chosen);
    }
    const part = (...range) => row.tokens.slice(...range).join(" ");
    caption.replaceChildren(part(0, span[0]) + " ", make("mark", {}, part(...span)), " " + part(span[1]));
    note.textContent = item?.note ?? "Not a node of this tree.";
    light?.(item);
  }
  return [make("section", {}, heading, picture, make("div", { class: "parse" }, tree, caption, note)), show];
}

/** Or JupyterLab takes a letter that is typed on a menu or a button as a command: "m" turns the cell into Markdown. */
const keepKeys = ({ target }) => target.matches("select, button") && target.setAttribute("data-lm-suppress-shortcuts", "true");

function initialize({ model }) {
  model.on("msg:custom", ({ name, client }, [content]) => {
    if (client !== CLIENT) return;
    const link = make("a", { href: URL.createObjectURL(new Blob([content])), download: name });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  });
}

function render({ model, el }) {
  const root = make("div", { class: "cliora-explorer" });
  let shows = [], room = 0;
  const point = (item) => shows.forEach((show) => show(model.get("selected"), item));
  function draw() {
    const rows = model.get("rows").map((row, index) => drawRow(row, index, model, room, point));
    const alone = model.get("picture") && make("img", { src: model.get("picture"), class: "alone", alt: "your photograph" });
    root.replaceChildren(...rows.map(([element]) => element), rows.length ? make("footer", {}, KEY) : alone);
    root.classList.toggle("stale", model.get("stale"));
    shows = rows.map(([, show]) => show);
    point(null);
  }
  const resized = new ResizeObserver(() => {
    root.closest(".cliora-frame")?.addEventListener("focusin", keepKeys);
    if (!root.clientWidth || root.clientWidth === room) return;
    room = root.clientWidth;
    requestAnimationFrame(draw);
  });
  for (const name of ["rows", "picture", "stale"]) model.on(`change:${name}`, draw);
  for (const name of ["selected", "wrong_box"]) model.on(`change:${name}`, () => point(null));
  el.append(root);
  resized.observe(root);
  return () => resized.disconnect();
}

export default { initialize, render };
