// Bundles the page into the Python package: `node build.ts [OUTPUT_DIRECTORY]`.

import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { build } from "esbuild";

const outputDirectory = process.argv[2] ?? join(import.meta.dirname, "../src/shapeparts/apps/studio/page");
const { metafile } = await build({
  absWorkingDir: import.meta.dirname,
  entryPoints: { studio: "src/main.tsx", index: "src/index.html" },
  loader: { ".html": "copy" },
  outdir: outputDirectory,
  bundle: true,
  minify: true,
  format: "esm",
  metafile: true,
});

// The licenses of the bundled packages require that their notices accompany the bundle.
const inputPaths = Object.keys(metafile.inputs);
const packageNames = new Set(inputPaths.flatMap((path) => path.match(/(?<=node_modules\/)(?:@[^/]+\/)?[^/]+/) ?? []));
const notices = [...packageNames].sort().map(async (name) => {
  const license = await readFile(join(import.meta.dirname, "node_modules", name, "LICENSE"), "utf8");
  return `${name}\n\n${license}`;
});
await writeFile(join(outputDirectory, "licenses.txt"), (await Promise.all(notices)).join("\n\n"));
