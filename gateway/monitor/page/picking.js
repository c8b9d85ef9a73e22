// The two ways to hand the page a picture: the button, and a drop anywhere.

import { byId } from "./dom.js";

export function onPicture(take) {
  const input = byId("file");
  byId("pick").addEventListener("click", () => input.click());
  input.addEventListener("change", () => {
    if (input.files.length) take(input.files[0]);
    input.value = ""; // Or the same file could not be picked again.
  });

  const curtain = byId("drop");
  document.addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files") || byId("views").hidden) return;
    event.preventDefault();
    curtain.hidden = false;
  });
  curtain.addEventListener("dragleave", () => (curtain.hidden = true));
  document.addEventListener("drop", (event) => {
    event.preventDefault();
    curtain.hidden = true;
    if (!event.dataTransfer.files.length || byId("views").hidden) return;
    take(event.dataTransfer.files[0]);
    byId("frame").scrollIntoView({ block: "nearest" });
  });
}
