// Follows the log and draws it. What is shown lives in the URL, so that a link shares it.

import { chart } from "./chart.js";
import { hint, spanDetail, stepDetail } from "./detail.js";
import { html, moment } from "./dom.js";
import { sleepCard, sleepDetail } from "./sleeps.js";

const POLL_MS = 1000;
const REST_PER_WORK = 10; // A large window is asked for less often, to spare the database.
const DEFAULT_SPAN = "86400";
const CARD_PADDING = 34;

const $ = (id) => document.getElementById(id);
const view = () => new URLSearchParams(location.hash.slice(1));
let overview = null;
let [turn, timer, isPressed] = [0, null, false];
let told = { key: null, reasons: [] };

function go(changes) {
  const next = view();
  for (const [name, value] of Object.entries(changes)) value ? next.set(name, value) : next.delete(name);
  location.hash = next;
}

async function get(path) {
  const response = await fetch(`api/${path}?${view()}`);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function follow() {
  const [mine, began] = [++turn, performance.now()];
  clearTimeout(timer);
  try {
    const [latest, reasons] = await Promise.all([get("timelines"), reasonsOfChosen()]);
    if (mine !== turn) return;
    [overview, told] = [latest, reasons];
    if (!isPressed) draw();
  } catch (error) {
    if (mine !== turn) return;
    $("state").className = "lost";
    $("state").textContent = error instanceof TypeError ? "Tidemark does not answer" : error.message;
  }
  if (!document.hidden) timer = setTimeout(follow, Math.max(POLL_MS, REST_PER_WORK * (performance.now() - began)));
}

async function reasonsOfChosen() {
  const position = Number(view().get("step"));
  const key = `${view().get("cluster")} ${position}`;
  if (!position || key === told.key) return told;
  return get(`steps/${position}`).then(({ reasons }) => ({ key, reasons }), () => ({ key: null, reasons: [] }));
}

function draw() {
  if (!overview) return;
  const { groups, sleeps, is_cut, start } = overview.window;
  const isWanted = (name) => name.toLowerCase().includes($("filter").value.toLowerCase());
  const shown = groups.filter((group) => isWanted(group.name));
  const slept = sleeps.filter((sleep) => isWanted(sleep.workload));
  const focused = document.activeElement?.dataset?.position;
  drawHeader();
  $("notice").textContent = !shown.length && !slept.length
    ? `No node group ${groups.length ? "has that in its name" : "is in the log yet"}.`
    : is_cut ? `Too many steps to draw: this begins at ${moment(start)}.` : "";
  $("groups").replaceChildren(...shown.map((group) => card(group, shown.length)));
  if (slept.length) $("groups").append(sleepCard(slept, frame()));
  replaceIfChanged($("detail"), detail(groups));
  if (focused) document.querySelector(`[data-position="${focused}"]`)?.focus({ preventScroll: true });
}

// Replacing a menu would close it, and replacing text would undo its selection.
function replaceIfChanged(element, children) {
  const isSame = (child, i) => child.isEqualNode(element.children[i]);
  if (children.length !== element.children.length || !children.every(isSame)) element.replaceChildren(...children);
}

function drawHeader() {
  const { cluster, clusters, is_live, position } = overview;
  const names = clusters.length ? clusters : [cluster];
  replaceIfChanged($("cluster"), names.map((name) => html("option", { value: name }, name)));
  $("cluster").value = cluster;
  document.title = `${cluster} · Tidemark`;
  $("state").className = is_live ? "live" : "";
  $("state").textContent = `${is_live ? "Live," : "The log ends"} at position ${position.toLocaleString()}`;
  for (const button of $("spans").children) {
    const isChosen = !view().has("end") && button.dataset.span === (view().get("span") ?? DEFAULT_SPAN);
    button.setAttribute("aria-pressed", isChosen);
  }
}

function frame() {
  return {
    start: +new Date(overview.window.start),
    end: +new Date(overview.window.end),
    width: $("groups").clientWidth - CARD_PADDING,
    chosen: Number(view().get("step")),
    choose: (step) => go({ step }),
  };
}

function card(group, among) {
  const last = group.steps.at(-1) ?? group;
  const machines = group.machines.at(-1)[1];
  const figures = { floor: last.floor ?? 0, claimed: last.claimed ?? 0, machines };
  if (group.price !== null) {
    figures[group.price_is_estimated ? "an hour, estimated" : "an hour"] = (group.price * machines).toFixed(2);
  }
  const picture = chart(group, {
    ...frame(),
    height: among === 1 ? 300 : 150,
    zoom: (from, to) => go({ end: (to / 1000).toFixed(3), span: Math.max((to - from) / 1000, 0.1).toFixed(3) }),
  });
  const numbers = Object.entries(figures).map(([name, n]) => html("span", {}, html("b", {}, n), ` ${name}`));
  return html("article", { class: "group" }, html("div", { class: "title" }, html("h2", {}, group.name), ...numbers), picture);
}

function detail(groups) {
  const isChosen = (each) => each.position === Number(view().get("step"));
  for (const group of groups) {
    const [step, span] = [group.steps.find(isChosen), group.spans.find(isChosen)];
    if (step) return stepDetail(step, told.reasons);
    if (span) return spanDetail(span, group);
  }
  const sleep = overview.window.sleeps.find(isChosen);
  return sleep ? sleepDetail(sleep, overview.window.end) : hint();
}

$("spans").onclick = ({ target }) => target.dataset.span && go({ span: target.dataset.span, end: null });
$("cluster").onchange = () => go({ cluster: $("cluster").value, step: null });
$("filter").oninput = draw;
addEventListener("resize", draw);
addEventListener("hashchange", follow);
addEventListener("pointerdown", () => (isPressed = true));
for (const end of ["pointerup", "pointercancel", "pointermove"]) {
  addEventListener(end, (event) => (isPressed &&= event.buttons > 0));
}
document.addEventListener("visibilitychange", follow);
follow();
