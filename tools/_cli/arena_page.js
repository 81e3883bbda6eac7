"use strict";
// Names come from the model, so they only ever become text nodes.
const find = (selector) => document.querySelector(selector);
const data = JSON.parse(find("#data").textContent);
const PLOT = { left: 70, right: 1140, top: 12, bottom: 400 };
const MOST_ALIASES = 8;

const FUNCTIONS = {
  floordiv: (a, b) => b && Math.floor(a / b),
  min: Math.min,
  max: Math.max,
  scale: (size, above, below) => Math.trunc(Math.fround(Math.fround(size) * (above / below))),
};
const picked = new Map();  // by the dims' titles, so that they outlast a change of variant

function evaluate(size, valueOf) {
  if (typeof size === "number") return size;
  const factor = (atom) => typeof atom === "string"
    ? valueOf(atom)
    : FUNCTIONS[atom[0]](...atom.slice(1).map((each) => evaluate(each, valueOf)));
  const term = ([coefficient, ...atoms]) => atoms.reduce((n, atom) => n * factor(atom), coefficient);
  return size.terms.reduce((sum, each) => sum + term(each), 0);
}

// The variant with numbers for its sizes, or with the reason why it doesn't take those picked.
function atPickedSizes(variant) {
  const dims = new Map(variant.dims.map((dim) => [dim.name, dim])), values = new Map();
  const value = (size) => evaluate(size, valueOf);
  function valueOf(name) {
    const dim = dims.get(name);
    if (!values.has(name)) values.set(name, dim.title ? pickedSize(dim) : value(dim.formula));
    return values.get(name);
  }
  for (const dim of variant.dims) {
    const size = valueOf(dim.name);
    if (dim.title && !(Number.isInteger(size) && dim.min <= size && size <= (dim.max ?? size)))
      return { refusal: `${dim.title} must be a whole number in ${dim.min}..${dim.max ?? ""}.` };
  }
  for (const guard of variant.guards) {
    if (guard.is_equality ? value(guard.size) === 0 : value(guard.size) >= 0) continue;
    const outcome = guard.is_required ? guard.message : "these sizes are for another variant";
    return { refusal: `${guard.node || "The program"} needs ${guard.condition}: ${outcome}.` };
  }
  const buffers = variant.buffers.map((buffer) => ({
    ...buffer, offset: value(buffer.offset), nbytes: value(buffer.nbytes),
    shape: buffer.shape.map(value), strides: buffer.strides.map(value),
  }));
  const [arena_bytes, unshared_bytes] = [variant.arena_bytes, variant.unshared_bytes].map(value);
  return { ...variant, buffers, arena_bytes, unshared_bytes };
}

function pickedSize(dim) {
  return picked.get(dim.title) ?? dim.size;
}

function showPickers(variant) {
  const picker = (dim) => {
    const limits = { min: dim.min, max: dim.max ?? Math.max(64, 8 * dim.typical, dim.size) };
    const slider = Object.assign(html("input"), { type: "range", ...limits, tabIndex: -1 });
    const box = Object.assign(html("input"), { type: "number", min: dim.min, max: dim.max ?? "" });
    for (const input of [box, slider]) {
      input.value = pickedSize(dim);
      input.oninput = () => {
        picked.set(dim.title, input.valueAsNumber);
        (input === box ? slider : box).value = input.value;
        show(atPickedSizes(variant));
      };
    }
    return html("label", dim.title, box, slider);
  };
  find("#sizes").replaceChildren(...variant.dims.filter((dim) => dim.title).map(picker));
}

function html(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

function draw(tag, attributes, text = "") {
  const element = document.createElementNS(find("svg").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return find("svg").appendChild(element);
}

function size(bytes) {
  const unit = Math.min(3, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${+(bytes / 1024 ** unit).toFixed(2)} ${["B", "KiB", "MiB", "GiB"][unit]}`;
}

function facts(buffer) {
  const hidden = buffer.aliases.length - MOST_ALIASES;
  return {
    "Node": buffer.node || "none",
    "Shape": `${buffer.dtype} [${buffer.shape.join(", ")}]`,
    "Layout": `strides [${buffer.strides.join(", ")}]`,
    "Size": size(buffer.nbytes),
    "Offset": buffer.offset.toLocaleString("en"),
    "Launches": `${buffer.first_step} to ${buffer.last_step}`,
    "Fills": buffer.fills.join(", ") || "none",
    "Aliases": [...buffer.aliases.slice(0, MOST_ALIASES), ...(hidden > 0 ? [`${hidden} more`] : [])]
      .join("\n") || "none",
  };
}

function showDetails(buffer, x, y) {
  const details = find("#details");
  const row = ([name, value]) => html("tr", html("th", name), html("td", value));
  details.replaceChildren(html("table", ...Object.entries(facts(buffer)).map(row)));
  details.hidden = false;
  details.style.left = details.style.top = 0;
  const [width, height] = [details.offsetWidth, details.offsetHeight];
  details.style.left = `${Math.max(0, x + width + 32 < innerWidth ? x + 16 : x - width - 16)}px`;
  details.style.top = `${Math.max(0, Math.min(y + 16, innerHeight - height))}px`;
}

function liveBytes(variant) {
  const changes = new Array(variant.launches.length + 1).fill(0);
  for (const buffer of variant.buffers) {
    const reserved = Math.ceil(buffer.nbytes / data.alignment) * data.alignment;
    changes[buffer.first_step] += reserved;
    changes[buffer.last_step + 1] -= reserved;
  }
  let total = 0;
  return changes.slice(0, -1).map((change) => (total += change));
}

function showFigures(variant, lower_bound_bytes) {
  const { arena_bytes, unshared_bytes, weight_bytes } = variant;
  const figures = {
    "arena": size(arena_bytes),
    "of the lower bound": `${(lower_bound_bytes ? arena_bytes / lower_bound_bytes : 1).toFixed(3)}×`,
    "without reuse": size(unshared_bytes),
    "weights": size(weight_bytes),
    "buffers": variant.buffers.length,
    "launches": variant.launches.length,
  };
  const figure = ([label, value]) => html("div", html("b", value), label);
  find("#figures").replaceChildren(...Object.entries(figures).map(figure));
}

function drawAxes(x, y, steps, bytes) {
  const byteTick = 2 ** Math.ceil(Math.log2(bytes / 8));
  for (let offset = 0; offset <= bytes; offset += byteTick) {
    draw("line", { class: "grid", x1: PLOT.left, x2: PLOT.right, y1: y(offset), y2: y(offset) });
    draw("text", { x: PLOT.left - 8, y: y(offset) + 4, "text-anchor": "end" }, size(offset));
  }
  const decade = 10 ** Math.max(0, Math.floor(Math.log10(steps / 15)));
  const stepTick = [1, 2, 5, 10].map((n) => n * decade).find((tick) => steps / tick <= 15);
  for (let step = 0; step < steps; step += stepTick)
    draw("text", { x: x(step + 0.5), y: PLOT.bottom + 16, "text-anchor": "middle" }, step);
  draw("text", { x: x(steps / 2), y: PLOT.bottom + 34, "text-anchor": "middle" }, "launch");
}

function drawArena(variant, live, isAtPeak) {
  const steps = Math.max(live.length, 1), bytes = Math.max(variant.arena_bytes, 64);
  const x = (step) => PLOT.left + (PLOT.right - PLOT.left) * step / steps;
  const y = (offset) => PLOT.bottom - (PLOT.bottom - PLOT.top) * offset / bytes;
  find("svg").replaceChildren();
  drawAxes(x, y, steps, bytes);
  // The small ones come last, so that they can be pointed at.
  for (const buffer of [...variant.buffers].sort((a, b) => b.nbytes - a.nbytes)) {
    const top = y(buffer.offset + buffer.nbytes), left = x(buffer.first_step);
    const box = draw("rect", {
      class: isAtPeak(buffer) ? "buffer peak" : "buffer", tabindex: 0, x: left, y: top,
      width: x(buffer.last_step + 1) - left, height: Math.max(2, y(buffer.offset) - top),
    });
    box.onmousemove = (event) => showDetails(buffer, event.clientX, event.clientY);
    box.addEventListener("focus", () => {
      const place = box.getBoundingClientRect();
      showDetails(buffer, place.right, place.top);
    });
    for (const kind of ["mouseleave", "blur"])
      box.addEventListener(kind, () => (find("#details").hidden = true));
  }
  const stairs = live.map((total, step) => `V${y(total)}H${x(step + 1)}`).join("");
  draw("path", { class: "live", d: `M${x(0)},${y(0)}${stairs}` });
  draw("path", { class: "bound", d: `M${x(0)},${y(Math.max(0, ...live))}H${x(steps)}` });
}

function showPeak(variant, peak, buffers) {
  const columns = buffers.length ? ["Node", "Shape", "Size", "Offset", "Launches"] : [];
  find("h2").textContent = buffers.length
    ? `Live at the peak: launch ${peak}, ${variant.launches[peak]}`
    : "This program needs no arena.";
  const row = (buffer) => html("tr", ...columns.map((name) => html("td", facts(buffer)[name])));
  const headings = html("tr", ...columns.map((name) => html("th", name)));
  find("#peak").replaceChildren(headings, ...buffers.map(row));
}

function show(variant) {
  find("#refusal").textContent = variant.refusal ?? "";
  find("#refusal").hidden = !variant.refusal;
  find("main").hidden = Boolean(variant.refusal);
  if (variant.refusal) return;
  const live = liveBytes(variant);
  const peak = live.reduce((best, total, step) => (total > live[best] ? step : best), 0);
  const isAtPeak = (buffer) => buffer.first_step <= peak && peak <= buffer.last_step;
  showFigures(variant, live[peak] ?? 0);
  drawArena(variant, live, isAtPeak);
  showPeak(variant, peak, variant.buffers.filter(isAtPeak).sort((a, b) => b.nbytes - a.nbytes));
}

document.title = find("h1").textContent = `${data.title} for ${data.target}`;
const menu = find("select");
menu.append(...data.variants.map((variant) => html("option", variant.name)));
menu.disabled = data.variants.length < 2;
menu.selectedIndex = data.first;
menu.onchange = () => {
  showPickers(data.variants[menu.selectedIndex]);
  show(atPickedSizes(data.variants[menu.selectedIndex]));
};
find("#sizes").onsubmit = (event) => event.preventDefault();
menu.onchange();
