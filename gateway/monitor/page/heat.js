// The heat map: a cell of the canvas for each level.

import { byId, say, write } from "./dom.js";

const RAMP = [
  [14, 10, 42],
  [88, 24, 120],
  [186, 52, 92],
  [246, 138, 36],
  [252, 246, 176],
];
const NOT_FINITE = [0, 224, 255];

function colourOf(level) {
  if (level < 0) return NOT_FINITE;
  const place = (level / 256) * (RAMP.length - 1);
  const [from, to] = RAMP.slice(Math.floor(place));
  return from.map((start, channel) => start + (to[channel] - start) * (place % 1));
}

export function showHeat(seen) {
  const heat = seen?.heat;
  const canvas = byId("heat");
  canvas.hidden = byId("scale").hidden = !heat;
  say(byId("no-heat"), !heat && "The map comes with the next frame.");
  say(byId("heat-about"), heat && caption(heat));
  if (!heat) return;
  canvas.width = heat.columns;
  canvas.height = Math.ceil(heat.levels.length / heat.columns);
  canvas.style.setProperty("--ratio", canvas.width / canvas.height);
  const cells = new ImageData(canvas.width, canvas.height);
  heat.levels.forEach((level, cell) => cells.data.set([...colourOf(level), 255], 4 * cell));
  canvas.getContext("2d").putImageData(cells, 0, 0);
  write(byId("low"), `${Number(heat.low.toPrecision(3))}`);
  write(byId("high"), `≥ ${Number(heat.high.toPrecision(3))}`);
}

function caption(heat) {
  const layouts = {
    channels: "mean magnitude over the channels",
    rows: "magnitudes, row by row",
    flat: "magnitudes of the units, folded into rows",
  };
  const warning = heat.levels.includes(-1) ? ". Blue is NaN or infinity" : "";
  return `${heat.shape.join("×")}: ${layouts[heat.layout]}${warning}`;
}

byId("ramp").style.background = `linear-gradient(90deg, ${RAMP.map((stop) => `rgb(${stop})`)})`;
