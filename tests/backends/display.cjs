// Answers each line of JSON with what Grafana's own data library makes of it.
const { window } = new (require("jsdom").JSDOM)("", { url: "http://localhost/" });
Object.assign(globalThis, { window, document: window.document });
Object.defineProperty(globalThis, "navigator", { value: window.navigator });
const grafana = require("@grafana/data");
const { lastValueFrom } = require("rxjs");

grafana.standardTransformersRegistry.setInit(() =>
  [grafana.standardTransformers.mergeTransformer, grafana.standardTransformers.organizeFieldsTransformer].map(
    (each) => ({ id: each.id, name: each.name, transformation: () => Promise.resolve(each) }),
  ),
);
const theme = grafana.createTheme();

function configOf(panel, name) {
  const own = (panel.fieldConfig.overrides ?? []).filter((each) => each.matcher.options === name);
  const properties = own.flatMap((each) => each.properties).map(({ id, value }) => [id, value]);
  return { ...panel.fieldConfig.defaults, ...Object.fromEntries(properties) };
}

async function shown({ panel, frames }) {
  const given = frames.map(grafana.toDataFrame);
  const made = await lastValueFrom(grafana.transformDataFrame(panel.transformations ?? [], given));
  return made.map((frame) =>
    frame.fields.map((field) => {
      const name = grafana.getFieldDisplayName(field, frame, made);
      const config = configOf(panel, name);
      const display = grafana.getDisplayProcessor({ field: { ...field, config }, theme, timeZone: "utc" });
      const values = Array.from(field.values, (value) => value ?? null);
      const texts = values.map((value) => grafana.formattedValueToString(display(value)));
      return { name, values, texts, hidden: config["custom.hidden"] ?? false, links: config.links ?? [] };
    }),
  );
}

function interval({ rangeMs, least }) {
  return grafana.rangeUtil.calculateInterval({ from: grafana.dateTime(0), to: grafana.dateTime(rangeMs) }, 800, least);
}

(async () => {
  for await (const line of require("readline").createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    console.log(JSON.stringify(request.panel ? await shown(request) : interval(request)));
  }
})();
