"use strict";
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const buttons = [...document.querySelectorAll("[data-layer]")];
const state = { layer: 0, series: 0, window: 0, slice: 0 };

// Warm colours are kept for findings that score as present.
const LOOKS = {
  present: { colours: [[200, 30, 60], [255, 130, 20], [255, 240, 120]], says: "Scores as present. Colour is attention, up to its peak." },
  uncalibrated: { colours: [[50, 80, 220], [40, 160, 240], [130, 230, 255]], says: "Uncalibrated: where the model looked, not whether the finding is there." },
  absent: { colours: [[110, 120, 170], [125, 135, 185], [140, 150, 200]], says: "Scores as absent, so nothing is highlighted." },
  region: { colours: [[60, 200, 140], [60, 200, 140], [60, 200, 140]], says: "The patches that the ranking was held to." },
};

function strength(layer) {
  if (layer.kind === "absent") return $("anyway").checked ? 0.35 : 0;
  // Attention has a peak even when there is nothing to find, so a low score is drawn faintly.
  if (layer.kind === "uncalibrated") return Math.min(0.9, 0.25 + 1.3 * Math.max(0, layer.score));
  return layer.kind === "region" ? 0.6 : 0.6 + 0.4 * layer.probability;
}

function palette(layer) {
  const { colours } = LOOKS[layer.kind];
  return Array.from({ length: 256 }, (_, level) => {
    const at = (level / 256) * (colours.length - 1), low = Math.floor(at);
    const colour = colours[low].map((value, channel) => value + (at - low) * (colours[low + 1][channel] - value));
    return [...colour, 255 * strength(layer) * Math.min(1, Math.max(0, (level / 255 - 0.08) / 0.55))];
  });
}

async function inflated(text) {
  const packed = new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))]);
  return new Uint8Array(await new Response(packed.stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer());
}

let heat = []; // of the chosen layer: for each series, its slices and the highest value of each
let choices = 0;

async function choose(number) {
  const layer = data.layers[number], choice = ++choices;
  document.body.ariaBusy = "true";
  const volumes = await Promise.all(layer.heat.map(inflated));
  if (choice !== choices) return;
  heat = volumes.map((values, index) => {
    const { coarse, numbers } = data.series[index], size = coarse[0] * coarse[1];
    const slices = numbers.map((_, slice) => values.subarray(slice * size, (slice + 1) * size));
    return { slices, profile: slices.map((own) => own.reduce((a, b) => Math.max(a, b))) };
  });
  if (layer.peak && !layer.peak.refined) {
    // A patch's centre often falls between two slices.
    const { peak } = layer, { profile } = heat[peak.series];
    const near = data.series[peak.series].marks ? [peak.slice - 1, peak.slice + 1] : [];
    peak.slice = near.reduce((best, slice) => (profile[slice] > profile[best] ? slice : best), peak.slice);
    peak.refined = true;
  }
  state.layer = number;
  show(layer.peak ? layer.peak.series : Math.max(0, heat.findIndex((own) => own.profile.some(Boolean))));
  document.body.ariaBusy = "false";
}

// A series opens where the chosen layer is strongest in it.
function show(series) {
  const { peak } = data.layers[state.layer], { profile } = heat[series], most = Math.max(...profile);
  const best = profile.flatMap((value, slice) => (value === most ? [slice] : []));
  state.slice = peak?.series === series ? peak.slice : best[best.length >> 1];
  state.series = series;
  draw();
}

function tabs(id, names, chosen, pick) {
  if (!$(id).children.length) {
    $(id).append(...names.map((name, index) =>
      Object.assign(document.createElement("button"), { textContent: name, title: name, role: "tab", onclick: () => pick(index) })));
  }
  [...$(id).children].forEach((tab, index) => (tab.ariaSelected = index === chosen));
}

function drawHeat(series, colours) {
  const [rows, columns] = series.coarse, values = heat[state.series].slices[state.slice];
  // Values are enlarged before they are coloured, or the coarse grid would show.
  const zoom = Math.max(1, Math.floor(320 / Math.max(rows, columns)));
  const canvas = Object.assign($("heat"), { width: columns * zoom, height: rows * zoom });
  const context = canvas.getContext("2d"), image = context.createImageData(canvas.width, canvas.height);
  const taps = (length) => Array.from({ length: length * zoom }, (_, pixel) => {
    const at = Math.min(length - 1, Math.max(0, (pixel + 0.5) / zoom - 0.5));
    return [Math.floor(at), Math.ceil(at), at % 1];
  });
  const mix = (a, b, share) => a + share * (b - a), across = taps(columns);
  taps(rows).forEach(([top, bottom, down], y) => across.forEach(([left, right, along], x) => {
    const inRow = (row) => mix(values[row * columns + left], values[row * columns + right], along);
    image.data.set(colours[Math.round(mix(inRow(top), inRow(bottom), down))], 4 * (y * canvas.width + x));
  }));
  context.putImageData(image, 0, 0);
  canvas.style.opacity = $("opacity").value / 100;
}

function drawProfile(layer) {
  const { profile } = heat[state.series], step = 1000 / Math.max(1, profile.length - 1);
  const canvas = Object.assign($("profile"), { width: 1000 }), context = canvas.getContext("2d");
  context.fillStyle = `rgb(${LOOKS[layer.kind].colours[1]}, ${0.8 * strength(layer)})`;
  context.moveTo(0, canvas.height);
  profile.forEach((value, slice) => context.lineTo(slice * step, canvas.height * (1 - value / 255)));
  context.lineTo(1000, canvas.height);
  context.fill();
}

function draw() {
  const series = data.series[state.series], layer = data.layers[state.layer], { peak } = layer;
  const shown = strength(layer) > 0, look = LOOKS[layer.kind];
  for (const button of buttons) button.ariaPressed = Number(button.dataset.layer) === state.layer;
  tabs("tabs", data.series.map((each) => each.name), state.series, show);
  tabs("windows", series.windows.map((each) => each.name), state.window, (index) => { state.window = index; draw(); });
  $("windows").hidden = series.windows.length < 2;
  $("stage").style.setProperty("--aspect", series.aspect);
  $("scan").src = series.windows[state.window].slices[state.slice];
  for (const edge of ["left", "right", "top", "bottom", "first", "last"]) $(`mark-${edge}`).textContent = series.marks?.[edge] ?? "";
  drawHeat(series, palette(layer));
  drawProfile(layer);

  const atPeak = peak?.series === state.series && peak.slice === state.slice;
  $("peak").hidden = !(atPeak && layer.kind === "present" && $("opacity").value > 0);
  if (atPeak) Object.assign($("peak").style, { left: `${100 * peak.x}%`, top: `${100 * peak.y}%` });
  $("caption").textContent = layer.kind === "absent" && shown ? "Scores as absent. This is only where the model looked." : look.says;
  $("ramp").hidden = !shown;
  $("ramp").style.background = `linear-gradient(90deg, transparent, ${look.colours.map((colour) => `rgb(${colour})`)})`;
  $("reveal").hidden = layer.kind !== "absent";
  $("slices").hidden = series.count < 2;
  $("slice").max = series.numbers.length - 1;
  $("slice").value = state.slice;
  $("position").textContent = `${series.marks ? "Slice" : "Frame"} ${series.numbers[state.slice]} of ${series.count}`;
}

function goTo(slice) {
  state.slice = Math.min(data.series[state.series].numbers.length - 1, Math.max(0, slice));
  draw();
}

for (const button of buttons) button.onclick = () => choose(Number(button.dataset.layer));
$("slice").oninput = (event) => goTo(Number(event.target.value));
$("opacity").oninput = $("anyway").onchange = draw;

let scrolled = 0; // a touchpad sends many small steps
$("stage").addEventListener("wheel", (event) => {
  event.preventDefault();
  scrolled += event.deltaY;
  if (Math.abs(scrolled) < 30) return;
  goTo(state.slice + Math.sign(scrolled));
  scrolled = 0;
}, { passive: false });

document.addEventListener("keydown", (event) => {
  if (event.target.type === "range" || event.altKey || event.ctrlKey || event.metaKey) return;
  const slices = { ArrowLeft: -1, ArrowRight: 1 }[event.key], rows = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (!slices && !rows) return;
  event.preventDefault();
  if (slices) return goTo(state.slice + slices);
  const next = buttons[buttons.findIndex((button) => button.ariaPressed === "true") + rows];
  next?.focus();
  next?.click();
});

choose(Number((document.querySelector(".finding.region, .finding.present") ?? buttons[0]).dataset.layer));
