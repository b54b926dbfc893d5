// The sections of the report, in order. One with nothing to show returns null.

const MOST_TENSOR_ROWS = 300;

function heading({ verdict, headline, a, b }) {
  const run = (side, path) => html("span", {}, html("b", {}, side), html("span", { class: "mono" }, path));
  return html(
    "header",
    {},
    html("h1", {}, html("span", { id: "verdict" }, verdict.toUpperCase()), headline),
    html("p", { id: "runs" }, a === b ? run("log", a) : [run("A", a), run("B", b)]),
  );
}

function withCode(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? html("code", {}, part) : part));
}

function cause({ id, confidence, summary, evidence, fix, lines: blamed }, rank) {
  const where = blamed.map(({ file, line, text, what }) => `${file.split("/").pop()}:${line}: \`${text}\` ${what}`);
  const rows = [["where", where], ["evidence", evidence], ["fix", fix ? [fix] : []]].filter(([, lines]) => lines.length);
  return html(
    "div",
    { class: "cause" },
    html(
      "div",
      { class: "head" },
      rank === 0 ? html("h2", {}, "Cause: ", withCode(summary)) : html("h3", {}, "Also: ", withCode(summary)),
      id !== "unknown" && html("span", { class: `confidence ${confidence}` }, confidence),
      html("span", { class: "cause-id" }, id),
    ),
    labelled(rows.map(([name, lines]) => [name, lines.map(withCode)])),
  );
}

function causesSection(causes) {
  return causes.length ? html("section", { id: "causes" }, causes.map(cause)) : null;
}

function chainSection(chain) {
  if (!chain) return null;
  const step = (name, what, ...body) => html("li", {}, html("p", {}, name, " ", withCode(what)), ...body);
  const link = ({ file, line, text, what, first_line, source }) => {
    // The blamed line is shown as the text report has it, since those around it hide more.
    const row = (code, index) => {
      const isBlamed = first_line + index === line;
      const shown = isBlamed ? code.match(/^ */)[0] + text : code;
      return html("span", { "data-line": first_line + index, class: isBlamed ? "blamed" : "" }, `${shown}\n`);
    };
    const name = html("b", { class: "mono" }, `${file.split("/").pop()}:${line}`);
    return step(name, what, source.length > 0 && html("pre", { class: "mono" }, source.map(row)));
  };
  const ends = chain.ends.map(({ name, what }) => step(html("b", {}, `The ${name}:`), what));
  return section("chain", "From the line to the first difference", null, html("ol", {}, chain.links.map(link), ends));
}

function findingsSection(sections) {
  const group = (rows) => labelled(rows.map((row) => [row.label, row.lines]));
  const groups = sections.filter((rows) => rows.length).map(group);
  return groups.length ? html("section", { id: "findings" }, groups) : null;
}

function ofStream(chart) {
  return chart.streams.length > 1 ? ` of ${chart.stream}` : "";
}

function differencesNote(differing, total, noun) {
  return note(`${differing ? `Differences in ${whole(differing)} of` : "No difference in"} ${counted(total, noun)}.`);
}

function bucketNote({ columns }) {
  const widest = Math.max(...columns.map(({ from, to }) => to - from + 1));
  return widest > 1 && note(`A column stands for up to ${whole(widest)} steps, and shows the first that differs.`);
}

function channelsSection(chart) {
  if (!chart.columns.length || !chart.channels.length) return null;
  const map = plot((width) => drawMap(chart, chart.channels, "channel", width));
  return section("channels", `Channels${ofStream(chart)} by step`, mapLegend(), map, bucketNote(chart));
}

function streamsSection(chart) {
  if (!chart.columns.length || chart.streams.length < 2) return null;
  const differing = chart.streams.filter(({ cells }) => cells.includes("d")).length;
  const map = plot((width) => drawMap(chart, chart.streams, "stream", width));
  const count = differencesNote(differing, chart.streams.length, "stream");
  return section("streams", "Ranks and other streams by step", mapLegend(), map, count);
}

function valuesOf(points, series) {
  return series.flatMap(({ key }) => points.map((point) => point[key])).filter((value) => value !== null);
}

function measured(points, series) {
  return series.filter((one) => valuesOf(points, [one]).length);
}

/** Two buttons, of which the first starts pressed. `choose` is told whether the second is. */
function twoWaySwitch(names, choose) {
  const buttons = names.map((name, index) => html("button", { type: "button", "aria-pressed": index === 0 }, name));
  for (const button of buttons) {
    button.addEventListener("click", () => {
      for (const other of buttons) other.setAttribute("aria-pressed", other === button);
      choose(button === buttons[1]);
    });
  }
  return html("div", { class: "switch" }, buttons);
}

function driftSection(chart) {
  const { points, onset } = chart;
  const distance = (prefix) => (value) => (value === 0 ? "bit-equal" : prefix + scientific(value));
  const series = measured(points, [
    { key: "loss", name: "loss", describe: distance("") },
    { key: "gradients", name: "gradients (estimate)", describe: distance("about ") },
    { key: "weights", name: "weights (estimate)", describe: distance("about ") },
  ]);
  if (!series.length) return null;
  const title = `Drift${ofStream(chart)}`;
  const sizes = valuesOf(points, series).filter((value) => value > 0);
  if (!sizes.length) {
    const names = new Intl.ListFormat("en-GB").format(series.map(({ key }) => key));
    return section("drift", title, null, note(`None in the ${names}: bit-equal at every step sampled.`));
  }

  const since = points.filter(({ step }) => onset !== null && step >= onset);
  const allSteps = { points, across: stepScale(points) };
  let view = allSteps;
  const choose = (zoomed) => {
    view = zoomed ? { points: since, across: sinceOnsetScale(since, onset) } : allSteps;
    drawPlots();
  };
  const curves = { title, series, marks: marksOf(chart), up: logScale(sizes), zero: "bit-equal" };
  return section(
    "drift",
    `${title}: relative distance`,
    since.length > 10 && twoWaySwitch(["all steps", "from the onset"], choose),
    seriesLegend(series),
    plot((width) => drawCurves({ ...curves, ...view }, width)),
  );
}

function lossSection(chart) {
  const { points } = chart;
  const describe = (value) => `${Number(value.toPrecision(9))}`;
  const series = measured(points, [
    { key: "loss_a", name: chart.side_a, describe },
    { key: "loss_b", name: chart.side_b, describe },
  ]);
  if (!series.length) return null;
  const values = valuesOf(points, series);
  const logarithmic = Math.min(...values) > 0 && Math.max(...values) > 200 * Math.min(...values);
  const title = `Loss${ofStream(chart)}${logarithmic ? " (log scale)" : ""}`;
  const up = logarithmic ? logScale(values) : linearScale(values);
  const curves = { title, points, series, marks: marksOf(chart), across: stepScale(points), up };
  return section("loss", title, null, seriesLegend(series), plot((width) => drawCurves(curves, width)));
}

function curvesSections(chart) {
  const parts = [driftSection(chart), lossSection(chart)].filter(Boolean);
  const drawn = parts.filter((part) => part.querySelector(".plot"));
  return drawn.length === 2 ? html("div", { class: "pair" }, parts) : parts;
}

function table(titles, body) {
  const head = html("thead", {}, html("tr", {}, titles.map((title) => html("th", { scope: "col" }, title))));
  return html("div", { class: "scroll" }, html("table", {}, head, body));
}

/** The bar spans the eight decades from float32's rounding to 1. */
function distanceCell(relative) {
  if (relative === null) return html("td", { class: "tight faint unknown" }, "\u2013");
  const bar = html("span", { class: "bar" });
  bar.style.setProperty("--share", `${clamp(100 + 12.5 * Math.log10(relative), 4, 100)}%`);
  return html("td", { class: "tight" }, bar, scientific(relative));
}

function tensorsSection(chart) {
  if (!chart.tensors.length) return null;
  const tensors = chart.tensors.map((tensor, index) => {
    const searched = `${tensor.channel} ${tensor.name} ${tensor.description}`.toLowerCase();
    return { ...tensor, order: index + 1, searched };
  });
  const sized = tensors.some(({ relative }) => relative !== null);
  const row = ({ order, channel, name, description, relative }) =>
    html(
      "tr",
      {},
      html("td", { class: "tight faint" }, whole(order)),
      html("td", { class: "tight" }, channel),
      html("td", { class: "mono name" }, name),
      html("td", { class: "description" }, description),
      sized && distanceCell(relative),
    );

  const placeholder = "Filter by channel, name or difference";
  const filter = html("input", { type: "search", placeholder, "aria-label": placeholder });
  const body = html("tbody");
  const count = html("p", { class: "note", role: "status" });
  const update = () => {
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const found = tensors.filter(({ searched }) => words.every((word) => searched.includes(word)));
    body.replaceChildren(...found.slice(0, MOST_TENSOR_ROWS).map(row));
    const total = counted(tensors.length, "difference");
    count.textContent = words.length ? `${whole(found.length)} of ${total}.` : `${total}, in execution order.`;
    if (found.length > MOST_TENSOR_ROWS) count.append(` The first ${MOST_TENSOR_ROWS} are shown; filter for others.`);
  };
  filter.addEventListener("input", update);
  update();

  const titles = ["#", "channel", "name", "difference", ...(sized ? ["relative (estimate)"] : [])];
  const when = stepName(chart, chart.tensors_step ?? chart.onset).replace(/^step/, "at step");
  const where = chart.streams.length > 1 ? ` in ${chart.stream}` : "";
  return section("tensors", `What differs${where} ${when}`, filter, table(titles, body), count);
}

function environmentSection({ environment, side_a, side_b }) {
  if (!environment.length) return null;
  const changed = environment.filter(({ a, b }) => a !== b);
  const same = environment.filter(({ a, b }) => a === b);
  const cell = (value) => html("td", { class: value === null ? "faint" : "mono" }, value ?? "not set");
  const row = ({ key, a, b }) =>
    html("tr", a === b ? {} : { class: "changed" }, html("td", { class: "mono" }, key), cell(a), cell(b));
  const count = differencesNote(changed.length, environment.length, "key");
  const body = html("tbody", {}, changed.map(row), same.map(row));
  return section("environment", "Environment", count, table(["key", side_a, side_b], body));
}

function show(report) {
  const { chart } = report;
  document.title = `${report.verdict}: ${chart.side_a} against ${chart.side_b}`;
  filled(document.querySelector("main"), { "data-verdict": report.verdict }, [
    heading(report),
    causesSection(report.causes),
    chainSection(report.chain),
    findingsSection(report.sections),
    lockStepSections(report.lock_step),
    channelsSection(chart),
    streamsSection(chart),
    curvesSections(chart),
    tensorsSection(chart),
    environmentSection(chart),
  ]);
  drawPlots();
  addEventListener("resize", drawPlots);
}

show(JSON.parse(document.getElementById("data").textContent));
