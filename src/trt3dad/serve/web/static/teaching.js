// The preview of a change to a bank. The station holds the open one, so every page shows it and a reload keeps it.

import { ask } from "./api.js";
import { $, addressOf, badge, element, setText, tell } from "./dom.js";

const dialog = $("proposal");
let proposal = null;
let seen = "null";

function outcomeRow({ name, result, before, after, reason }) {
  const title = result
    ? element("a", { href: addressOf(result), onclick: () => dialog.close() }, name)
    : element("span", {}, name);
  return element(
    "div.outcome",
    {},
    title,
    element("span", {}, badge(before), " → ", badge(after)),
    element("small", {}, reason),
  );
}

function group(title, outcomes) {
  const changed = outcomes.filter(({ before, after }) => before !== after);
  const note = outcomes.length ? `${changed.length} of ${outcomes.length} would change` : "there are none";
  return element("section", {}, element("h2", {}, title, element("small", {}, note)), element("div", {}, ...changed.map(outcomeRow)));
}

function describe({ request, preview: { stored, kit, warnings } }) {
  const own = stored.find(({ result }) => result === request.result);
  const unmoved =
    request.action === "good" && own && own.after !== "pass" && `this part would still not pass: ${own.reason}`;
  return [
    ...[unmoved, ...warnings].filter(Boolean).map((warning) => element("p.notice", {}, warning)),
    group(
      "Stored rejects",
      stored.filter(({ before }) => before !== "pass"),
    ),
    group(
      "Stored passes",
      stored.filter(({ before }) => before === "pass"),
    ),
    group("Kit of bad parts", kit),
  ];
}

function show(fresh) {
  proposal = fresh;
  $("pending").hidden = !proposal || proposal.state === "refused";
  if (!proposal) return dialog.close();
  const title = `${proposal.bank}: ${proposal.summary}`;
  setText($("proposal-title"), title);
  setText($("pending").firstChild, `Not applied yet. ${title}`);
  const working = [element("p", {}, "Trying it on a copy of the bank. The line keeps running."), element("progress")];
  $("preview").replaceChildren(
    ...(proposal.preview ? describe(proposal) : proposal.state === "working" ? working : []),
  );
  setText($("proposal-error"), proposal.refusal ? `The bank stays as it is: ${proposal.refusal}` : "");
  $("apply").disabled = proposal.state !== "ready";
}

export async function update(state) {
  const key = JSON.stringify(state.proposal);
  if (key === seen) return;
  seen = key;
  try {
    const fresh = await ask("v1/proposal");
    if (key === seen) show(fresh);
  } catch {
    seen = null;
  }
}

export async function propose(request) {
  try {
    tell("");
    const fresh = await ask("v1/proposal", { method: "POST", json: request });
    if (fresh.id !== proposal?.id) show(fresh);
    dialog.showModal();
  } catch (error) {
    tell(error.message);
  }
}

async function settle(path, method, outcome) {
  const { id, summary } = proposal;
  $("apply").disabled = true;
  try {
    await ask(`v1/proposal/${id}${path}`, { method });
    show(null);
    if (outcome) tell(`${outcome}: ${summary}. The Part view can restore the earlier bank.`, true);
  } catch (error) {
    setText($("proposal-error"), error.message);
    $("apply").disabled = proposal?.state !== "ready";
  }
}

$("apply").onclick = () => settle("/apply", "POST", "Applied");
$("discard").onclick = () => settle("", "DELETE");
$("later").onclick = () => dialog.close();
$("pending").lastChild.onclick = () => dialog.showModal();
