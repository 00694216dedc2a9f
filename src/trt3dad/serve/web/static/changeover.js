// The part type in the header, and the dialog that changes it.

import { ask } from "./api.js";
import { $, element, setText } from "./dom.js";

const dialog = $("changeover");
const alert = dialog.querySelector("[role=alert]");
let state = null;

export function update(fresh) {
  state = fresh;
  setText($("bank"), state.mixed ? "Mixed parts" : state.health.bank);
  $("bank").disabled = state.mixed;
  document.title = `${$("bank").textContent} · trt3dad`;
}

$("bank").onclick = () => {
  const choice = ([name, version]) => {
    const running = name === state.health.bank;
    const radio = element("input", { type: "radio", name: "bank", value: name, checked: running });
    return element(
      "label",
      {},
      radio,
      element("b", {}, name),
      element("small", {}, running ? "running" : version.slice(0, 8)),
    );
  };
  $("types").replaceChildren(...Object.entries(state.banks).map(choice));
  alert.textContent = "";
  dialog.showModal();
};

dialog.querySelector("[type=button]").onclick = () => dialog.close();
dialog.querySelector("form").onsubmit = async (event) => {
  event.preventDefault();
  try {
    await ask("v1/bank", { method: "PUT", json: { bank: new FormData(event.target).get("bank") } });
    dialog.close();
  } catch (error) {
    alert.textContent = error.message;
  }
};
