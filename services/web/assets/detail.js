// The panel that tells of the chosen step, roll or hold.

import { inkOf } from "./chart.js";
import { html, moment } from "./dom.js";

export function hint() {
  return [html("p", { class: "hint" }, "Click a step, a roll or a hold for its reasons. Drag across a timeline to zoom.")];
}

export function stepDetail(step, reasons) {
  return [
    html("p", { class: "when" }, moment(step.at)),
    html("h2", { class: inkOf(step) }, `${step.from_size ?? "–"} → ${step.to_size ?? "–"}`),
    html("p", { class: "why" }, step.why ?? step.reason),
    html("ul", {}, ...reasons.map((reason) => html("li", {}, reason))),
    facts({
      Group: step.group_name,
      Who: step.who,
      Note: step.note,
      Floor: step.floor,
      Claims: step.claimed,
      Position: step.position,
    }),
  ];
}

export function spanDetail(span, group) {
  const isRoll = span.kind === "roll";
  const causes = { template: "the template changed", age: "machines grew too old", request: "it was asked for" };
  return [
    html("p", { class: "when" }, moment(span.started_at)),
    html("h2", { class: span.kind }, isRoll ? "Roll" : "Hold"),
    html("p", { class: "why" }, isRoll ? causes[span.why] ?? span.why : span.why ?? span.name),
    facts({
      Group: group.name,
      Name: span.name,
      Who: span.who,
      Phase: isRoll ? span.phase : null,
      Replaced: isRoll ? span.replaced : null,
      Ended: span.ended_at ? moment(span.ended_at) : "not yet",
      Position: span.position,
    }),
  ];
}

function facts(named) {
  const known = Object.entries(named).filter(([, value]) => value !== null);
  return html("dl", {}, ...known.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
}
