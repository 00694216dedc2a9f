// Judges a file that is dropped anywhere on the page, or chosen.

import { ask } from "./api.js";
import { $, addressOf, tell } from "./dom.js";

const TIMEOUT_MS = 600000;

/** One file leads to its result, and several to the list. */
async function judge(files) {
  let record;
  for (const file of files) {
    tell(`Judging ${file.name}…`);
    const body = new FormData();
    body.append("file", file);
    try {
      record = await ask("v1/inspect", { method: "POST", body, timeoutMs: TIMEOUT_MS });
    } catch (error) {
      return tell(`${file.name} was not judged: ${error.message}`);
    }
  }
  tell("");
  if (!record) return;
  location.hash = files.length === 1 ? addressOf(record.id) : `#/history?before=${record.id + 1}`;
}

addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  $("drop").hidden = false;
});
$("drop").ondragleave = () => ($("drop").hidden = true);
addEventListener("drop", (event) => {
  event.preventDefault();
  $("drop").hidden = true;
  judge([...event.dataTransfer.files]);
});
document.querySelector(".choose-file").onclick = () => $("file").click();
$("file").onchange = () => {
  judge([...$("file").files]);
  $("file").value = "";
};
