// The maps and the curves. However long the run, each is a few paths and some labels.

const LETTER_WIDTH = 7.3;
const CELL_STATES = {
  e: { kind: "equal", words: "equal" },
  d: { kind: "differs", words: "differs" },
  "-": { kind: "absent", words: "not recorded or not compared" },
};

function picture(width, height, title, ...children) {
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title }, ...children);
}

function label(x, y, anchor, text, attributes = {}) {
  return svg("text", { x, y, "text-anchor": anchor, ...attributes }, text);
}

function line(kind, x1, y1, x2, y2) {
  return svg("line", { class: kind, x1, y1, x2, y2 });
}

function legend(items) {
  const item = ([sample, words]) => html("li", {}, svg("svg", { width: 20, height: 12 }, sample), words);
  return html("ul", { class: "legend" }, items.map(item));
}

/** About `count` round numbers from `low` to `high`, at least `finest` apart. */
function roundTicks(low, high, count, finest = 0) {
  const rough = Math.max((high - low) / count, finest);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.ceil(low / gap);
  return range(Math.floor(high / gap) - first + 1).map((index) => Number(((first + index) * gap).toPrecision(12)));
}

/** Ticks are `{x, text}`; one that would run into the one before it, or off the picture, is left out. */
function stepAxis(ticks, y, width) {
  const axis = svg("g", { class: "steps" });
  let taken = -Infinity;
  for (const { x, text } of ticks) {
    const half = (text.length * LETTER_WIDTH) / 2;
    const middle = Math.min(x, width - half);
    if (middle - half < taken + 6) continue;
    taken = middle + half;
    axis.append(line("axis", x, y, x, y + 4), label(middle, y + 17, "middle", text));
  }
  return axis;
}

function columnOf({ columns }, step) {
  return columns.findIndex(({ from, to }) => from <= step && step <= to);
}

/** The end record has the number that one more step would have. */
function stepName(chart, step) {
  return chart.columns[columnOf(chart, step)]?.end ? "after the last step" : `step ${whole(step)}`;
}

function columnName(chart, { from, to }) {
  return from === to ? stepName(chart, from) : `steps ${whole(from)} to ${whole(to)}`;
}

function marksOf(chart) {
  return [["onset", "onset"], ["later", "beyond rounding"]]
    .filter(([kind]) => chart[kind] !== null)
    .map(([kind, words]) => ({ kind, step: chart[kind], text: `${words}: ${stepName(chart, chart[kind])}` }));
}

/** Each mark has a line of its own above the plot, so that close ones stay legible. */
function markRoom(marks) {
  return 10 + 15 * marks.length;
}

function drawMarks(marks, top, bottom, width) {
  const drawn = marks.map(({ kind, x, text }, index) => {
    const y = top - 8 - 15 * index;
    // The onset's label turns away from a later mark, whose line it would cross.
    const length = text.length * LETTER_WIDTH + 9;
    const crowded = marks.slice(index + 1).some((next) => next.x - x < length);
    const leftwards = x + length > width || (crowded && x > length);
    return svg(
      "g",
      { class: `mark ${kind}` },
      svg("line", { x1: x, x2: x, y1: y, y2: bottom }),
      svg("path", { d: `M${x - 4},${y - 7}h8l-4,7z` }),
      leftwards ? label(Math.max(x - 9, length), y, "end", text) : label(x + 9, y, "start", text),
    );
  });
  return drawn.reverse();
}

function mapLegend() {
  const sample = (kind) => svg("path", { class: kind, d: kind === "absent" ? "M0,5h20v1H0z" : "M0,0h20v12H0z" });
  return legend(Object.values(CELL_STATES).map(({ kind, words }) => [sample(kind), words]));
}

/** Rows are `{name, cells}`, and `noun` says what one is. */
function drawMap(chart, rows, noun, width) {
  const { columns } = chart;
  const marks = marksOf(chart).filter(({ step }) => columnOf(chart, step) >= 0);
  // One margin for both maps, so that their steps line up.
  const longest = Math.max(4, ...[...chart.channels, ...chart.streams].map(({ name }) => name.length));
  const letters = Math.min(longest, Math.floor(width / 4 / LETTER_WIDTH), 28);
  const [left, top] = [Math.ceil(letters * LETTER_WIDTH) + 12, markRoom(marks)];
  const pitch = clamp(Math.floor(480 / rows.length), 2, 20);
  const height = pitch - (pitch >= 12 ? 3 : pitch >= 5 ? 1 : 0);
  const bottom = top + pitch * rows.length;

  // The end record stands apart, and stays wide enough to see.
  const stepCount = columns.filter(({ end }) => !end).length;
  const endWidth = stepCount < columns.length ? Math.max(22, (width - left - 8) / columns.length) : 0;
  const cell = (width - left - (endWidth && endWidth + 8)) / Math.max(1, stepCount);
  const start = (column) => (column < stepCount ? left + column * cell : width - endWidth);
  const stop = (column) => (column < stepCount ? start(column) + cell : width);

  const paths = { e: "", d: "", "-": "" };
  rows.forEach(({ cells }, row) => {
    for (let from = 0, to = 0; from < cells.length; from = ++to) {
      while (cells[to + 1] === cells[from] && to + 1 !== stepCount) to++;
      const span = Math.max(stop(to) - start(from), cells[from] === "d" ? 2 : 0).toFixed(1);
      const [inset, thickness] = cells[from] === "-" ? [Math.floor(height / 2), 1] : [0, height];
      paths[cells[from]] += `M${start(from).toFixed(1)},${top + row * pitch + inset}h${span}v${thickness}h-${span}z`;
    }
  });
  const seams = cell < 7 ? [] : range(stepCount).map((column) => `M${start(column)},${top}V${bottom}`);

  const every = 2 ** Math.ceil(Math.log2(Math.max(1, 14 / pitch)));
  const names = rows.map(({ name }, row) => {
    if (row % every !== 0) return null;
    const short = name.length > letters ? `\u2026${name.slice(1 - letters)}` : name;
    return label(left - 10, top + row * pitch + height / 2 + 4, "end", short, { class: "row-name" });
  });

  const steps = stepCount ? roundTicks(columns[0].from, columns[stepCount - 1].to, (width - left) / 70, 1) : [];
  const ticks = steps.flatMap((step) => {
    const column = columnOf(chart, step);
    if (column < 0) return [];
    const { from, to } = columns[column];
    const tick = { x: start(column) + (cell * (step - from + 0.5)) / (to - from + 1), text: whole(step) };
    return endWidth && tick.x + (tick.text.length * LETTER_WIDTH) / 2 > width - endWidth / 2 - 18 ? [] : [tick];
  });
  if (endWidth) ticks.push({ x: width - endWidth / 2, text: "end" });

  const map = picture(
    width,
    bottom + 22,
    `Which ${noun}s differ at which steps`,
    ["-", "e", "d"].map((state) => svg("path", { class: `cells ${CELL_STATES[state].kind}`, d: paths[state] })),
    svg("path", { class: "seams", d: seams.join("") }),
    names,
    label(left - 14, bottom + 17, "end", "step"),
    stepAxis(ticks, bottom, width),
    drawMarks(marks.map((mark) => ({ ...mark, x: start(columnOf(chart, mark.step)) })), top, bottom, width),
  );
  const cursor = svg("rect", { class: "cursor", height: height + 1 });
  onHover(map, cursor, (x, y) => {
    const row = Math.floor((y - top) / pitch);
    const index = x < left ? -1 : columns.findIndex((_, column) => x < stop(column));
    if (!rows[row] || index < 0) return null;
    filled(cursor, { x: start(index), y: top + row * pitch - 0.5, width: stop(index) - start(index) }, []);
    const column = columns[index];
    const facts = [[noun, rows[row].name], ["state", CELL_STATES[rows[row].cells[index]].words]];
    if (noun === "channel" && column.from < column.to) facts.push(["at step", whole(column.step)]);
    return { title: columnName(chart, column), rows: facts };
  });
  return map;
}

// A scale has `share`, which takes a value to between 0 and 1, and `ticks`, which takes about how many are wanted.

function stepScale(points) {
  const [first, last] = [points[0].step, points.at(-1).step];
  return {
    title: "step",
    share: (step) => (first === last ? 0.5 : (step - first) / (last - first)),
    ticks: (count) => roundTicks(first, last, count, 1).map((value) => ({ value, text: whole(value) })),
  };
}

/** Spreads out the first steps after the onset, which show how a difference grows. */
function sinceOnsetScale(points, onset) {
  const span = points.at(-1).step - onset;
  const distances = [0, ...range(Math.floor(Math.log10(span)) + 1).map((power) => 10 ** power)];
  return {
    title: "steps since the onset (log scale)",
    share: (step) => Math.log1p(step - onset) / Math.log1p(span),
    ticks: () => distances.map((distance) => ({ value: onset + distance, text: whole(distance) })),
  };
}

/** Spans at least three decades, so that a large value never lies at the foot of the plot. */
function logScale(values) {
  const high = Math.ceil(Math.log10(Math.max(...values)));
  const low = Math.min(Math.floor(Math.log10(Math.min(...values))), high - 3);
  const ticks = (count) =>
    roundTicks(low, high, count, 1).map((power) => ({ value: 10 ** power, text: power === 0 ? "1" : `1e${power}` }));
  return { share: (value) => (Math.log10(value) - low) / (high - low), ticks };
}

function linearScale(values) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const margin = Math.max(most / 20 - least / 20, Math.abs(most) / 1000) || 1;
  const [low, high] = [least - margin, most + margin];
  const text = (value) => (value && Math.abs(Math.log10(Math.abs(value))) > 4 ? value.toExponential() : `${value}`);
  return {
    share: (value) => (value - low) / (high - low),
    ticks: (count) => roundTicks(low, high, count).map((value) => ({ value, text: text(value) })),
  };
}

function seriesLegend(series) {
  return legend(series.map(({ key, name }) => [line(`series ${key}`, 0, 6, 20, 6), name]));
}

/** A null breaks the curve. A point with no neighbour would be invisible, so it gets a dot, as all do where few. */
function drawSeries(key, places) {
  let [curve, dots] = ["", ""];
  places.forEach((place, index) => {
    if (place === null) return;
    curve += (places[index - 1] ? "L" : "M") + place;
    if (places.length <= 30 || !(places[index - 1] || places[index + 1])) dots += `M${place}h0`;
  });
  return svg("g", { class: `series ${key}` }, svg("path", { d: curve }), svg("path", { class: "dots", d: dots }));
}

/** Series are `{key, name, describe}`. With `zero`, a band of that name under the plot holds the zeros. */
function drawCurves({ title, points, series, marks, across, up, zero = null }, width) {
  const levels = up.ticks(7);
  const letters = Math.max(zero ? zero.length - 2 : 0, ...levels.map(({ text }) => text.length));
  const [left, right, top, bottom] = [Math.ceil(letters * LETTER_WIDTH) + 10, width - 4, markRoom(marks), 250];
  const floor = zero ? bottom - 28 : bottom;
  const x = (step) => left + 6 + across.share(step) * (right - left - 12);
  const y = (value) => (zero && value === 0 ? bottom - 10 : floor - up.share(value) * (floor - top));
  const level = (at, text) => label(left - 8, at + 4, "end", text, { class: "tick" });
  const place = (step, value) => (value === null ? null : `${x(step).toFixed(1)},${y(value).toFixed(1)}`);
  const shown = marks.filter(({ step }) => points[0].step - 1 <= step && step <= points.at(-1).step + 1);

  const curves = picture(
    width,
    bottom + 38,
    title,
    levels.map(({ value, text }) => [line("grid", left, y(value), right, y(value)), level(y(value), text)]),
    zero && [svg("path", { class: "band", d: `M${left},${bottom}v-20H${right}v20z` }), level(y(0), zero)],
    line("axis", left, bottom, right, bottom),
    stepAxis(across.ticks((right - left) / 60).map(({ value, text }) => ({ x: x(value), text })), bottom, width),
    label((left + right) / 2, bottom + 34, "middle", across.title),
    series.map(({ key }) => drawSeries(key, points.map((point) => place(point.step, point[key])))),
    drawMarks(shown.map((mark) => ({ ...mark, x: clamp(x(mark.step), left, right) })), top, bottom, width),
  );
  const cursor = svg("line", { class: "cursor", y1: top, y2: bottom });
  onHover(curves, cursor, (at) => {
    const gap = ({ step }) => Math.abs(x(step) - at);
    const point = points.reduce((best, next) => (gap(next) < gap(best) ? next : best));
    filled(cursor, { x1: x(point.step), x2: x(point.step) }, []);
    const row = ({ key, name, describe }) => [name, point[key] === null ? "no value" : describe(point[key])];
    return { title: `step ${whole(point.step)}`, rows: series.map(row) };
  });
  return curves;
}
