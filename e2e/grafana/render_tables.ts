// Renders table panels with Grafana's own transformations, overrides and value formatting.
// It reads a JSON array of TableInput from stdin, and writes an array of Column arrays.

import { createRequire } from "node:module";
import { json } from "node:stream/consumers";
import type * as Grafana from "@grafana/data";

interface Sample {
  metric: Record<string, string>;
  value: [seconds: number, value: string];
}

interface TableInput {
  panel: {
    targets: { refId: string }[];
    transformations: Grafana.DataTransformerConfig[];
    fieldConfig: Grafana.FieldConfigSource;
  };
  /** The result of each target's instant query. */
  results: (Sample[] | null)[];
}

interface Column {
  name: string;
  links: string[];
  cells: { text: string; color?: string }[];
}

// The package's ES modules need a bundler.
const grafana: typeof Grafana = createRequire(import.meta.url)("@grafana/data");
// transformDataFrame reads window. A dependency would need a DOM if window existed as it loaded.
Object.assign(globalThis, { window: {} });

// Grafana's application fills these registries, and the package does not.
grafana.standardTransformersRegistry.setInit(() =>
  [
    grafana.standardTransformers.mergeTransformer,
    grafana.standardTransformers.organizeFieldsTransformer,
    grafana.standardTransformers.groupingToMatrixTransformer,
  ].map(
    (transformer) =>
      ({
        id: transformer.id,
        name: transformer.name,
        transformation: () => Promise.resolve(transformer),
      }) as Grafana.TransformerRegistryItem,
  ),
);
const fieldConfigRegistry = new grafana.FieldConfigOptionsRegistry(() =>
  ["unit", "noValue", "color", "thresholds", "mappings", "links"].map(
    (id) =>
      ({
        id,
        path: id,
        name: id,
        process: grafana.identityOverrideProcessor,
        shouldApply: () => true,
      }) as unknown as Grafana.FieldConfigPropertyItem,
  ),
);

/**
 * Builds the frame that the Prometheus data source gives for the table format. It has a
 * field only for a label that some sample has, and an empty string where another lacks it.
 */
function buildFrame(
  refId: string,
  valueName: string,
  samples: Sample[],
): Grafana.DataFrame {
  const labels = new Set(samples.flatMap((s) => Object.keys(s.metric).sort()));
  return grafana.createDataFrame({
    refId,
    fields: [
      {
        name: "Time",
        type: grafana.FieldType.time,
        values: samples.map((s) => s.value[0] * 1000),
      },
      ...[...labels].map((name) => ({
        name,
        type: grafana.FieldType.string,
        values: samples.map((s) => s.metric[name] ?? ""),
      })),
      {
        name: valueName,
        type: grafana.FieldType.number,
        values: samples.map((s) => Number(s.value[1])),
      },
    ],
  });
}

async function renderTable({ panel, results }: TableInput): Promise<Column[]> {
  const frames = panel.targets.map(({ refId }, i, { length }) =>
    buildFrame(
      refId,
      length > 1 ? `Value #${refId}` : "Value",
      results[i] ?? [],
    ),
  );
  const data = await new Promise<Grafana.DataFrame[]>((next, error) =>
    grafana
      .transformDataFrame(panel.transformations, frames)
      .subscribe({ next, error }),
  );
  if (data.length !== 1) {
    throw new Error(`the transformations gave ${data.length} frames, not 1`);
  }
  const [frame] = grafana.applyFieldOverrides({
    data,
    fieldConfig: panel.fieldConfig,
    fieldConfigRegistry,
    replaceVariables: (text) => text,
    theme: grafana.createTheme(),
  });
  return frame.fields.map((field) => ({
    name: grafana.getFieldDisplayName(field, frame),
    links: field.config.links?.map((link) => link.url) ?? [],
    cells: field.values.map((value) => {
      const display = field.display?.(value) ?? { text: "", numeric: 0 };
      const text = grafana.formattedValueToString(display);
      return { text, color: display.color };
    }),
  }));
}

const tables = (await json(process.stdin)) as TableInput[];
console.log(JSON.stringify(await Promise.all(tables.map(renderTable))));
