// Search and Map. Both need the index, which the server first brings up to date with the model and the tags.

import { signal } from "@preact/signals";
import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { fetchJson } from "../store/api";
import { startJob } from "../store/edits";
import { navigateTo, selectedPart, selectedShapeName } from "../store/route";
import { annotationVersion, learning, modelId, shapeKeys } from "../store/server";
import { Menu } from "./controls";
import { Thumbnail } from "./ShapeGrid";

interface SearchHit {
  name: string;
  distance: number;
}

interface MapPoint {
  name: string;
  cell: [column: number, row: number];
  representative: boolean;
}

const metric = signal<"distance" | "embedding">("distance");
const order = signal<"nearest" | "farthest">("nearest");
let indexRequest: Promise<void> | null = null;

export function SearchView() {
  const queryName = selectedShapeName.value ?? "";
  const body = { shape: shapeKeys.value.get(queryName) ?? {}, farthest: order.value === "farthest" };
  const { results, message } = useIndexQuery<SearchHit>("search", body);
  return (
    <main class="column">
      <div class="bar">
        <Menu
          label="Order"
          value={order.value}
          options={[
            ["nearest", "Most alike"],
            ["farthest", "Least alike"],
          ]}
          onChange={(value) => {
            order.value = value;
          }}
        />
        <MetricMenu />
        <span class="muted">Click a shape to search from it.</span>
      </div>
      {message && <p class="advice">{message}</p>}
      <div id="hits" class="scroller cards">
        <ResultCard key={queryName} name={queryName} isQuery>
          query
        </ResultCard>
        {results.map(({ name, distance }) => (
          <ResultCard key={name} name={name}>
            {distance.toFixed(3)}
          </ResultCard>
        ))}
      </div>
    </main>
  );
}

export function MapView() {
  const { results, message } = useIndexQuery<MapPoint>("map", {});
  const [columnCount, rowCount] = [0, 1].map((axis) => 1 + Math.max(0, ...results.map(({ cell }) => cell[axis])));
  const maxCellSize = `clamp(64px, (100vh - 130px) / ${rowCount} - 4px, 200px)`;
  return (
    <main class="column">
      <div class="bar">
        <MetricMenu />
        <span class="muted">Similar parts lie side by side, and the outlined shapes span the range.</span>
      </div>
      {message && <p class="advice">{message}</p>}
      <div
        id="map"
        class="scroller"
        style={{ gridTemplateColumns: `repeat(${columnCount}, minmax(0, ${maxCellSize}))` }}
      >
        {results.map(({ name, cell: [column, row], representative }) => {
          const shape = shapeKeys.value.get(name);
          const searchShape = () => navigateTo({ view: "search", shapeName: name });
          return (
            <div
              key={name}
              class="card"
              aria-current={representative}
              style={{ gridArea: `${row + 1} / ${column + 1}` }}
            >
              {shape && <Thumbnail shape={shape} partId={selectedPart.value?.id} onClick={searchShape} />}
            </div>
          );
        })}
      </div>
    </main>
  );
}

function MetricMenu() {
  return (
    <Menu
      label="Measure"
      value={metric.value}
      options={[
        ["distance", "By surface"],
        ["embedding", "By embedding"],
      ]}
      onChange={(value) => {
        metric.value = value;
      }}
    />
  );
}

function ResultCard({ name, isQuery, children }: { name: string; isQuery?: boolean; children: ComponentChildren }) {
  const shape = shapeKeys.value.get(name);
  if (!shape) return null;
  const selectShape = () => navigateTo({ view: isQuery ? "shape" : "search", shapeName: name });
  return (
    <div class="card" aria-current={Boolean(isQuery)}>
      <Thumbnail shape={shape} partId={selectedPart.value?.id} onClick={selectShape} />
      <p class="caption">
        <span>{name}</span>
        <span class="muted">{children}</span>
      </p>
    </div>
  );
}

function useIndexQuery<Result extends { name: string }>(route: string, options: object) {
  const [state, setState] = useState({ results: [] as Result[], message: "" });
  const part = selectedPart.value;
  const isLearned = part !== undefined && Boolean(learning.value.model?.partIds.includes(part.id));
  const body = { ...options, part: part?.id, metric: metric.value };
  useEffect(() => {
    let isCurrent = true;
    const loadResults = async () => {
      // One request at a time waits for the index, as each holds one of the browser's few connections.
      while (indexRequest) await indexRequest;
      if (!isCurrent) return { results: [], message: "" };
      indexRequest = startJob("index").finally(() => {
        indexRequest = null;
      });
      await indexRequest;
      const results = await fetchJson<Result[]>(route, body);
      if (isCurrent) await fetchJson("visible", { names: results.map(({ name }) => name) });
      return { results, message: "" };
    };
    setState({ results: [], message: isLearned ? "Comparing the parts…" : "Paint or tag this part first." });
    if (!isLearned) return;
    loadResults()
      .catch((error) => ({ results: [], message: error.message }))
      .then((state) => isCurrent && setState(state));
    return () => {
      isCurrent = false;
    };
  }, [JSON.stringify(body), isLearned, modelId.value, annotationVersion.value]);
  return state;
}
