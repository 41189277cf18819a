// Draws a wire from each kernel to its readers, in lanes down the left. Only the browser knows how tall a card is.
const list = document.getElementById("kernels");
const wires = document.getElementById("wires");
const cards = [...list.querySelectorAll("section")];
const writers = cards.map((card) => JSON.parse(card.dataset.writers));
const readers = cards.map(() => []);
writers.forEach((from, reader) => from.forEach((writer) => readers[writer].push(reader)));

// Wires that end first get the inner lanes, so that long ones nest around short ones.
const lanes = [];
const ends = [];
writers.forEach((from, reader) => {
  for (const writer of from.filter((writer) => readers[writer].at(-1) === reader).reverse()) {
    const free = ends.findIndex((end) => end <= writer);
    lanes[writer] = free < 0 ? ends.length : free;
    ends[lanes[writer]] = reader;
  }
});
const pitch = Math.min(12, 200 / ends.length);
const gutter = ends.length ? Math.ceil(ends.length * pitch) + 10 : 0;
list.style.paddingLeft = `${gutter}px`;

let edges = [];
let chosen = -1;

function wire(writer, targets) {
  const x = gutter - 8 - lanes[writer] * pitch;
  const hooks = targets.map((reader) => `V${edges[reader].top - 6}q0 6 6 6H${gutter}M${x} ${edges[reader].top - 6}`);
  return targets.length ? `M${gutter} ${edges[writer].bottom}H${x + 6}q-6 0 -6 6${hooks.join("")}` : "";
}

const [all, into, from] = ["all", "into", "from"].map((name) => {
  const path = wires.appendChild(document.createElementNS(wires.namespaceURI, "path"));
  path.classList.add(name);
  return path;
});

function choose(number) {
  cards[chosen]?.classList.remove("chosen");
  chosen = number;
  cards[chosen]?.classList.add("chosen");
  into.setAttribute("d", (writers[chosen] ?? []).map((writer) => wire(writer, [chosen])).join(""));
  from.setAttribute("d", wire(chosen, readers[chosen] ?? []));
}

function draw() {
  edges = cards.map((card) => ({ top: card.offsetTop + 19, bottom: card.offsetTop + card.offsetHeight - 17 }));
  wires.setAttribute("height", list.offsetHeight);
  wires.setAttribute("width", gutter);
  all.setAttribute("d", readers.map((targets, writer) => wire(writer, targets)).join(""));
  choose(chosen);
}

const follow = () => choose(cards.findIndex((card) => `#${card.id}` === location.hash));
cards.forEach((card, number) => card.addEventListener("click", () => choose(number)));
addEventListener("hashchange", follow);
new ResizeObserver(draw).observe(list);
draw();
follow();
