// Names and reasons come from the cluster's users. They enter the page only here, as text nodes.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter((child) => child !== null));
  return element;
}

export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function moment(time) {
  const parts = { dateStyle: "medium", timeStyle: "long", hourCycle: "h23" };
  return new Date(time).toLocaleString(undefined, parts);
}
