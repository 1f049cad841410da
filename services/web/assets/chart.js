// One group's timeline, as SVG.

import { moment, svg } from "./dom.js";

export const [LEFT, RIGHT] = [34, 12];
const [LANE, AXIS] = [22, 24];
const [SECOND, MINUTE, HOUR, DAY] = [1e3, 6e4, 36e5, 864e5];
const TICKS = [
  ...[1, 2, 5, 10, 30].map((n) => n * SECOND),
  ...[1, 2, 5, 10, 30].map((n) => n * MINUTE),
  ...[1, 2, 3, 6, 12].map((n) => n * HOUR),
  ...[1, 2, 7, 30, 90].map((n) => n * DAY),
];
const SHORTEST_DRAG = 8;

export function inkOf(step) {
  if (step.reason.startsWith("foreign_")) return "foreign";
  return /claim|outdated/.test(step.reason) ? "claims" : "floor";
}

export function chart(group, { start, end, width, height, chosen, choose, zoom }) {
  const lanes = [...new Set(group.spans.map(laneOf))];
  const [top, bottom] = [14 + lanes.length * LANE, lanes.length * LANE + height];
  const floor = [[start, group.floor], ...group.steps.map((s) => [s.at, s.floor ?? 0])];
  const desired = [[start, group.floor + group.claimed], ...group.steps.map((s) => [s.at, s.to_size ?? 0])];
  const levels = levelsUpTo([...desired, ...group.machines].reduce((most, [, n]) => Math.max(most, n), 1));
  const perPixel = Math.max(end - start, 1) / (width - LEFT - RIGHT);
  const x = (time) => LEFT + (Math.min(Math.max(+new Date(time), start), end) - start) / perPixel;
  const y = (size) => bottom - (size / levels.at(-1)) * (bottom - top);
  const stairs = (series) =>
    series.flatMap(([at, size], i) => [at, series[i + 1]?.[0] ?? end].map((t) => `${x(t)},${y(size)}`));
  const area = (ink, upper, lower) =>
    svg("polygon", { class: `area ${ink}`, points: [...stairs(upper), ...stairs(lower).reverse()].join(" ") });
  const edge = (ink, series) => svg("polyline", { class: `edge ${ink}`, points: stairs(series).join(" ") });
  const step = group.steps.find((each) => each.position === chosen);

  const picture = svg(
    "svg",
    { viewBox: `0 0 ${width} ${bottom + AXIS}`, role: "group", "aria-label": `Timeline of ${group.name}` },
    ...levels.flatMap((size) => [
      svg("line", { class: "grid", x1: LEFT, x2: width - RIGHT, y1: y(size), y2: y(size) }),
      svg("text", { x: LEFT - 9, y: y(size) + 4, "text-anchor": "end" }, size),
    ]),
    ...ticks(start, end, width).map(([time, label]) =>
      svg("text", { x: Math.min(x(time), width - 26), y: bottom + 17, "text-anchor": "middle" }, label),
    ),
    area("floor", floor, [[start, 0]]),
    area("claims", desired, floor),
    edge("floor", floor),
    edge("ready", group.ready),
    edge("machines", group.machines),
    step ? svg("line", { class: "cursor", x1: x(step.at), x2: x(step.at), y1: top, y2: bottom }) : null,
    ...group.spans.map((span) =>
      bar(span, x(span.started_at), x(span.ended_at ?? end), 8 + lanes.indexOf(laneOf(span)) * LANE),
    ),
    ...group.steps.map((each) => marker(each, x(each.at), y(each.to_size ?? 0))),
  );
  picture.querySelector(`[data-position="${chosen}"]`)?.classList.add("chosen");
  listen(picture, { top, bottom, choose, zoom: (a, b) => zoom(...[a, b].map((at) => start + (at - LEFT) * perPixel)) });
  return picture;
}

function laneOf(span) {
  return span.kind === "roll" ? "roll" : `hold: ${span.name}`;
}

function button(position, ink, label) {
  return { class: ink, "data-position": position, tabindex: 0, role: "button", "aria-label": label };
}

function bar(span, from, to, top) {
  const label = span.kind === "roll" ? `roll: ${span.replaced} replaced` : laneOf(span);
  const fits = to - from > label.length * 6.5 + 16;
  return svg(
    "g",
    button(span.position, `span ${span.kind}`, label),
    svg("title", {}, label),
    svg("rect", { x: from, y: top, width: Math.max(to - from, 4), height: LANE - 4, rx: 5 }),
    fits ? svg("text", { x: from + 8, y: top + 13 }, label) : null,
  );
}

function marker(step, x, y) {
  const label = `${moment(step.at)}: ${step.from_size ?? "–"} → ${step.to_size ?? "–"}, ${step.why ?? step.reason}`;
  const ink = inkOf(step);
  const [shape, place] =
    ink === "foreign" ? ["path", { d: `M${x},${y - 6}l6,6l-6,6l-6,-6z` }] : ["circle", { cx: x, cy: y, r: 4.5 }];
  return svg(shape, { ...button(step.position, `step ${ink}`, label), ...place }, svg("title", {}, label));
}

function levelsUpTo(most) {
  const power = 10 ** Math.max(0, Math.floor(Math.log10(most / 4)));
  const gap = [1, 2, 3, 5, 10].map((n) => n * power).find((n) => n * 4 >= most);
  return Array.from({ length: Math.ceil(most / gap) + 1 }, (_, i) => i * gap);
}

export function ticks(start, end, width) {
  const gap = TICKS.find((each) => (end - start) / each <= width / 100) ?? 365 * DAY;
  const offset = new Date(start).getTimezoneOffset() * MINUTE;
  const found = [];
  for (let time = Math.ceil((start - offset) / gap) * gap + offset; time <= end; time += gap) {
    const isDate = gap >= DAY || (time - offset) % DAY === 0;
    const clock = { timeStyle: gap < MINUTE ? "medium" : "short", hourCycle: "h23" };
    found.push([time, new Date(time).toLocaleString(undefined, isDate ? { month: "short", day: "numeric" } : clock)]);
  }
  return found;
}

function listen(picture, { top, bottom, choose, zoom }) {
  const across = (event) => event.clientX - picture.getBoundingClientRect().left;
  const brush = svg("rect", { class: "brush", y: top, height: bottom - top });
  let from = null;
  picture.onpointerdown = (event) => (from = across(event));
  picture.onpointerleave = () => ((from = null), brush.remove());
  picture.onpointermove = (event) => {
    if (from === null) return;
    brush.setAttribute("x", Math.min(from, across(event)));
    brush.setAttribute("width", Math.abs(from - across(event)));
    picture.prepend(brush);
  };
  picture.onpointerup = (event) => {
    const [a, b] = [from ?? across(event), across(event)].sort((p, q) => p - q);
    picture.onpointerleave();
    if (b - a >= SHORTEST_DRAG) zoom(a, b);
    else choose((event.target.closest("[data-position]") ?? stepBefore(picture, event))?.dataset.position);
  };
  picture.onkeydown = (event) => event.key === "Enter" && choose(event.target.dataset.position);
}

// A click on a level means the step that led to it.
function stepBefore(picture, event) {
  return [...picture.querySelectorAll(".step")].findLast((each) => each.getBoundingClientRect().left <= event.clientX);
}
