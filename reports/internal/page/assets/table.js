"use strict";

// element builds a DOM element. A string among its children becomes text, never markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child !== null && child !== undefined && child !== ""));
  return made;
}

const byID = (id) => document.getElementById(id);
// data has a value for each line of JSON.
const data = byID("data").textContent.split("\n").filter(Boolean).map((line) => JSON.parse(line));
const collator = new Intl.Collator("en", { numeric: true });

// toNumber reads a numeric cell, which is a string where JSON has no such number.
function toNumber(value) {
  if (value === null) return NaN;
  return typeof value === "number" ? value : Number(value.replace("Inf", "Infinity"));
}

function shown(column, row) {
  return column.show ? column.show(row) : String(column.value(row) ?? "");
}

// parseTerm turns "text", "column=value" or "column>number" into a test of a row.
function parseTerm(term, columns) {
  const [, name, operator, wanted] = term.match(/^(.+?)(!=|>=|<=|=|>|<)(.+)$/) ?? [];
  const column = columns.find((c) => c.name === name) ??
    columns.find((c) => c.name === `param_${name}` || c.name === `metric_${name}`);
  if (!column) {
    const text = term.toLowerCase();
    return (row) => columns.some((c) => String(c.value(row) ?? "").toLowerCase().includes(text));
  }
  const holds = {
    "=": (d) => d === 0, "!=": (d) => d !== 0, ">": (d) => d > 0, "<": (d) => d < 0, ">=": (d) => d >= 0, "<=": (d) => d <= 0,
  }[operator];
  return (row) => {
    const value = column.value(row);
    if (value === null) return operator === "!=";
    return holds(column.numeric ? toNumber(value) - Number(wanted) : collator.compare(value, wanted));
  };
}

// sorted puts rows without a value last, in either direction.
function sorted(rows, column, direction) {
  const key = column.key ?? (column.numeric ? (row) => toNumber(column.value(row)) : column.value);
  const keyed = rows.map((row) => [key(row), row]);
  const absent = ([value]) => value === null || Number.isNaN(value);
  const order = (a, b) => (typeof a === "number" ? (a > b) - (a < b) : collator.compare(a, b));
  const present = keyed.filter((pair) => !absent(pair)).sort((a, b) => direction * order(a[0], b[0]));
  return present.concat(keyed.filter(absent)).map((pair) => pair[1]);
}

// addTable shows rows a page at a time, to sort and filter. A column has a name and value(row), and may have numeric,
// show(row) and key(row). pick hears of a click on a row, and filtered of the rows that the filter leaves.
function addTable(parent, { columns, rows, example, pageSize = 25, pick, filtered }) {
  let ordered = rows;
  let matching = rows;
  let page = 0;
  const filter = element("input", { type: "search", placeholder: `Filter, as in: ${example}`, ariaLabel: "Filter" });
  const count = element("span", { className: "count quiet" });
  const previous = element("button", { className: "previous", onclick: () => draw(page - 1) }, "Previous");
  const next = element("button", { className: "next", onclick: () => draw(page + 1) }, "Next");
  const body = element("tbody", { className: pick ? "pickable" : "" });
  const align = (column) => (column.numeric ? "numeric" : "");
  const heads = columns.map((column, i) =>
    element("th", { className: align(column) }, element("button", { name: column.name, onclick: () => sort(i) }, column.name)));

  function draw(wanted) {
    page = wanted;
    const first = page * pageSize;
    const visible = matching.slice(first, first + pageSize);
    body.replaceChildren(...visible.map((row) => element("tr", { onclick: () => pick?.(row) },
      ...columns.map((c) => element("td", { className: align(c), title: c.value(row) ?? "" }, shown(c, row))))));
    count.textContent = visible.length ? `${first + 1} to ${first + visible.length} of ${matching.length}` : "No row matches";
    previous.hidden = next.hidden = matching.length <= pageSize;
    previous.disabled = page === 0;
    next.disabled = first + pageSize >= matching.length;
  }

  function refilter() {
    const tests = filter.value.split(/\s+/).filter(Boolean).map((term) => parseTerm(term, columns));
    matching = ordered.filter((row) => tests.every((test) => test(row)));
    filtered?.(matching);
    draw(0);
  }

  function sort(i) {
    const direction = heads[i].ariaSort === "ascending" ? -1 : 1;
    heads.forEach((head) => { head.ariaSort = null; });
    heads[i].ariaSort = direction > 0 ? "ascending" : "descending";
    ordered = sorted(rows, columns[i], direction);
    refilter();
  }

  filter.oninput = refilter;
  parent.append(
    element("div", { className: "controls" }, filter, previous, next, count),
    element("div", { className: "scroll" }, element("table", {}, element("thead", {}, element("tr", {}, ...heads)), body)));
  draw(0);
}

