// The lines between parts. They run across, or down where the style sheet stacks the roles.

import { byId } from "./dom.js";

export function drawWires(flows, anchors) {
  const [svg, stages] = [byId("wires"), byId("stages")];
  const origin = stages.getBoundingClientRect();
  const runsDown = getComputedStyle(stages).flexDirection === "column";

  /** Along and across the flow: on the edge of the part's role, level with the part. */
  function port(key, isLeaving) {
    const part = anchors.get(key).getBoundingClientRect();
    const stage = anchors.get(key).closest(".stage").getBoundingClientRect();
    return runsDown
      ? [(isLeaving ? stage.bottom : stage.top) - origin.top, part.x + part.width / 2 - origin.x]
      : [(isLeaving ? stage.right : stage.left) - origin.left, part.y + part.height / 2 - origin.y];
  }

  const point = (along, across) => (runsDown ? `${across} ${along}` : `${along} ${across}`);
  const wires = flows.map(([source, target]) => {
    const [[start, from], [end, to]] = [port(source, true), port(target, false)];
    const middle = (start + end) / 2;
    const curve = `${point(middle, from)} ${point(middle, to)} ${point(end, to)}`;
    const wire = document.createElementNS(svg.namespaceURI, "path");
    wire.setAttribute("d", `M ${point(start, from)} C ${curve}`);
    return wire;
  });
  svg.replaceChildren(...wires);
}
