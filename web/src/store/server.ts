// The server's state, which is the only source of truth. The page follows it by long polling.

import { batch, computed, signal } from "@preact/signals";
import { type Annotations, fetchJson, type Job, type Learning, type ShapeKey } from "./api";

interface Shapes {
  directoryName: string;
  keys: [name: string, signature: string][];
}

interface StateUpdate {
  versions: Record<string, string>;
  shapes?: Shapes;
  annotations?: Annotations;
  learning?: Learning;
  job?: Job;
}

const MIN_POLL_INTERVAL_MS = 30;
const RETRY_INTERVAL_MS = 2000;

export const isLoaded = signal(false);
export const connectionError = signal("");
export const shapes = signal<Shapes>({ directoryName: "", keys: [] });
export const job = signal<Job>({ progress: null, outcome: null });
export const annotations = signal<Annotations>({
  version: 0,
  parts: [],
  painted: [],
  undo: null,
  redo: null,
  problems: [],
  trainableParts: { labels: [], tags: [] },
});
export const learning = signal<Learning>({
  source: "live",
  hasTrainedModel: false,
  isFitting: false,
  isBusy: false,
  error: "",
  model: null,
  skipped: [],
  predictions: [],
});

export const shapeKeys = computed(
  () => new Map(shapes.value.keys.map(([name, signature]): [string, ShapeKey] => [name, { name, signature }])),
);
export const parts = computed(() => annotations.value.parts);
export const annotationVersion = computed(() => annotations.value.version);
export const paintedRevisions = computed(() => new Map(annotations.value.painted));
export const predictions = computed(() => new Map(learning.value.predictions.map((item) => [item.name, item])));
export const modelId = computed(() => learning.value.model?.id ?? null);

export async function followServerState(): Promise<never> {
  let versions = {};
  while (true) {
    let delay = MIN_POLL_INTERVAL_MS;
    try {
      const update = await fetchJson<StateUpdate>("state", { versions });
      versions = update.versions;
      applyUpdate(update);
    } catch (error) {
      connectionError.value = (error as Error).message;
      delay = RETRY_INTERVAL_MS;
    }
    await new Promise((resolve) => setTimeout(resolve, delay));
  }
}

// Have the server look for files that other programs have changed.
export async function scanFiles(): Promise<void> {
  await fetchJson("scan");
}

function applyUpdate(update: StateUpdate): void {
  batch(() => {
    if (update.shapes) shapes.value = update.shapes;
    if (update.annotations) annotations.value = update.annotations;
    if (update.learning) learning.value = update.learning;
    if (update.job) job.value = update.job;
    connectionError.value = "";
    isLoaded.value = true;
  });
}
