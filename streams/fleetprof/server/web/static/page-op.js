// One op type, or one of its signatures.

import { changedAddress, here, pick } from "./address.js";
import { link } from "./dom.js";
import { durationSections, pmuSection } from "./durations.js";
import * as format from "./format.js";
import { peersSection } from "./peers.js";
import { section } from "./section.js";
import { figureColumn, table, textColumn } from "./table.js";
import {
  completeness, deviceLink, findingsSection, heading, nothingHere, shapesColumn, timeColumns, typesColumn, workloadLink,
} from "./tables.js";

function signaturesSection(values, isChosen) {
  const address = (row) => changedAddress({ shapes: row.input_shapes, dtypes: row.input_dtypes });
  const columns = [
    { ...shapesColumn, cell: (row) => link(address(row), shapesColumn.cell(row)) },
    typesColumn,
    textColumn("Core", "core_types", (row) => format.described(row.core_types)),
    figureColumn("Devices", "devices", format.count),
    ...timeColumns,
  ];
  const heading = { title: "Signatures", about: "choose one to narrow the page to it", api: "signatures", values };
  return section(heading, (rows, { total_rows: total }) => table(columns, rows, { total, first: 8, isChosen }));
}

export function opPage(filters, context) {
  const ofType = { ...filters, ...pick(here(), ["op_type", "kind"]) };
  const values = { ...ofType, ...pick(here(), ["shapes", "dtypes"]) };
  const { op_type, shapes, dtypes, kind } = values;
  const trail = [
    values.workload != null && workloadLink(values),
    values.host != null && values.device != null && deviceLink(values),
    shapes != null && link(changedAddress({ shapes: null, dtypes: null }), op_type),
  ];
  const title = heading(shapes == null || shapes === "N/A" ? op_type : `${op_type} at ${format.shapes(shapes)}`, trail);
  if (!context.sessions) return [title, nothingHere(context)];
  const isChosen = (row) => row.input_shapes === shapes && [undefined, row.input_dtypes].includes(dtypes);
  const isKernel = kind !== "communication";
  return [
    title,
    completeness(filters, context),
    findingsSection(ofType),
    durationSections(values, context, isKernel ? shapes == null && "all shapes together" : "includes waiting for other ranks"),
    isKernel && signaturesSection(ofType, isChosen),
    isKernel && pmuSection(values, "Counters were not measured in this range. `fleetprof sample` takes them."),
    isKernel && context.devices > 1 && peersSection(values),
  ];
}
