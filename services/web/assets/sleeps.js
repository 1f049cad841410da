// A row for each workload, with a bar for each of its sleeps.

import { LEFT, RIGHT, ticks } from "./chart.js";
import { html, moment, svg } from "./dom.js";

const [BAR, AXIS, HOUR, MOST_ROWS] = [14, 20, 36e5, 200];
const ENDINGS = {
  metric_active: "a metric became active",
  metric_lost: "a metric could not be read",
  opted_out: "its HPA was deleted or opted out",
  stood_aside: "Tidemark left it to its HPA",
  scaled_up: "it was scaled up",
  lost_sight: "it was deleted, or is no longer Tidemark's to wake",
};

export function sleepCard(sleeps, frame) {
  const rows = new Map();
  for (const sleep of sleeps) rows.get(sleep.workload)?.push(sleep) ?? rows.set(sleep.workload, [sleep]);
  const names = [...rows.keys()].sort();
  const { start, end, width } = frame;
  const x = (time) => LEFT + ((clamp(time, frame) - start) / Math.max(end - start, 1)) * (width - LEFT - RIGHT);
  const labels = ticks(start, end, width).map(([time, label]) =>
    svg("text", { x: Math.min(x(time), width - 26), y: 13, "text-anchor": "middle" }, label),
  );
  return html(
    "article",
    { class: "group sleeps" },
    title("h2", "Workloads", sleeps, frame, `${sleeps.filter((each) => isOpen(each, end)).length} asleep`),
    ...names.slice(0, MOST_ROWS).map((name) => row(name, rows.get(name), x, frame)),
    svg("svg", { viewBox: `0 0 ${width} ${AXIS}` }, ...labels),
    names.length > MOST_ROWS ? html("p", { class: "title" }, `${names.length - MOST_ROWS} more: use the filter.`) : null,
  );
}

export function sleepDetail(sleep, end) {
  const hours = (new Date(sleep.woke_at ?? end) - new Date(sleep.slept_at)) / HOUR;
  const facts = {
    Workload: sleep.workload,
    By: sleep.who === "hpa" ? "its HPA" : "Tidemark",
    Woke: sleep.woke_at && `${moment(sleep.woke_at)}, to ${sleep.woke_to ?? "?"}`,
    Because: sleep.reason && [ENDINGS[sleep.reason] ?? sleep.reason, sleep.detail].filter(Boolean).join(": "),
    Saved: `${(hours * sleep.hourly_saving).toFixed(2)}, at an estimated ${sleep.hourly_saving.toFixed(3)} an hour`,
  };
  const pairs = Object.entries(facts).filter(([, value]) => value);
  return [
    html("p", { class: "when" }, moment(sleep.slept_at)),
    html("h2", { class: "sleep" }, sleep.woke_at ? "Slept" : "Asleep"),
    html("dl", {}, ...pairs.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)])),
  ];
}

function row(name, sleeps, x, frame) {
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${frame.width} ${BAR}`, role: "group", "aria-label": `Sleeps of ${name}` },
    svg("line", { class: "grid", x1: LEFT, x2: frame.width - RIGHT, y1: BAR / 2, y2: BAR / 2 }),
    ...sleeps.map((sleep) => bar(sleep, x(sleep.slept_at), x(sleep.woke_at ?? frame.end), frame)),
  );
  const state = isOpen(sleeps.at(-1), frame.end) ? "asleep" : "awake";
  return html("div", { class: "workload" }, title("h3", name, sleeps, frame, state), picture);
}

function bar(sleep, from, to, { chosen, choose }) {
  const [ink, label] = [sleep.position === chosen ? "span sleep chosen" : "span sleep", `asleep from ${moment(sleep.slept_at)}`];
  const element = svg(
    "g",
    { class: ink, "data-position": sleep.position, tabindex: 0, role: "button", "aria-label": label },
    svg("title", {}, label),
    svg("rect", { x: from, y: 1, width: Math.max(to - from, 4), height: BAR - 2, rx: 4 }),
  );
  element.onpointerup = () => choose(sleep.position);
  element.onkeydown = (event) => event.key === "Enter" && choose(sleep.position);
  return element;
}

function title(tag, name, sleeps, frame, state) {
  const hours = (each) => (clamp(each.woke_at ?? frame.end, frame) - clamp(each.slept_at, frame)) / HOUR;
  const saved = sleeps.reduce((sum, each) => sum + hours(each) * each.hourly_saving, 0);
  const figure = html("span", {}, html("b", {}, saved.toFixed(2)), " saved, estimated");
  return html("div", { class: "title" }, html(tag, {}, name), html("span", {}, state), figure);
}

const clamp = (time, { start, end }) => Math.min(Math.max(+new Date(time), start), end);
const isOpen = (sleep, end) => !sleep.woke_at || +new Date(sleep.woke_at) > end;
