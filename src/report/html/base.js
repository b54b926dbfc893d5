"use strict";
// Elements, numbers and the tooltip. Strings enter the page only as text nodes, since any of them may come from a log.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(2)) if (child !== null && child !== false) node.append(child);
  return node;
}

/** Children are nodes, text, or lists of them; null and false are left out. */
function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function note(text) {
  return html("p", { class: "note" }, text);
}

/** `aside` stands opposite the title. */
function section(id, title, aside, ...body) {
  return html("section", { id }, html("div", { class: "head" }, html("h2", {}, title), aside), ...body);
}

/** Each row is a label and a list of lines. */
function labelled(rows) {
  const items = rows.map(([label, lines]) => [
    html("dt", {}, label),
    html("dd", {}, lines.map((line) => html("p", {}, line))),
  ]);
  return html("dl", { class: "rows" }, items);
}

function whole(number) {
  return number.toLocaleString("en-US");
}

function counted(number, noun) {
  return `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** As the text report writes it: 2.4e-03. */
function scientific(number) {
  return number.toExponential(1).replace(/e([+-])(\d)$/, "e$10$2");
}

function clamp(value, low, high) {
  return Math.max(low, Math.min(high, value));
}

function range(count) {
  return Array.from({ length: count }, (_, index) => index);
}

/** `describe` takes a position in the picture and returns a title and rows, or null. It also moves `cursor` there. */
function onHover(picture, cursor, describe) {
  const tooltip = document.getElementById("tooltip");
  const show = (shown) => {
    tooltip.hidden = !shown;
    cursor.setAttribute("visibility", shown ? "visible" : "hidden");
  };
  const follow = ({ clientX, clientY }) => {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(picture.getScreenCTM().inverse());
    const found = describe(x, y);
    show(found !== null);
    if (found === null) return;
    tooltip.replaceChildren(html("b", {}, found.title), labelled(found.rows.map(([label, text]) => [label, [text]])));
    const beside = (at, size, room) => `${Math.max(4, at + size + 20 > room ? at - size - 14 : at + 14)}px`;
    tooltip.style.left = beside(clientX, tooltip.offsetWidth, document.documentElement.clientWidth);
    tooltip.style.top = beside(clientY, tooltip.offsetHeight, innerHeight);
  };
  picture.append(cursor);
  picture.addEventListener("pointermove", follow);
  picture.addEventListener("pointerdown", follow);
  picture.addEventListener("pointerleave", () => show(false));
  show(false);
}

const plots = new Map();

/** A place for the picture that `draw` makes for a width. Pictures are redrawn, not scaled, so text keeps its size. */
function plot(draw) {
  const holder = html("div", { class: "plot" });
  plots.set(holder, draw);
  return holder;
}

function drawPlots() {
  for (const [holder, draw] of plots) holder.replaceChildren(draw(Math.max(240, holder.clientWidth)));
}
