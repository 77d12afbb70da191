// The data of the shape in the 3D view. Another shape gets another instance, so no response can land on the wrong one.

import { computed, effect, signal } from "@preact/signals";
import { fetchBinary, fetchJson, OTHER, type ShapeKey, UNKNOWN } from "../store/api";
import { listEditsAfter } from "../store/edits";
import { fillMasked, type Mask } from "../store/mask";
import { activeLabel } from "../store/route";
import { annotationVersion, modelId, parts } from "../store/server";
import * as tools from "../store/tools";
import { drawHighlight, drawOverlay, type ElementPrediction, NO_PART_COLOR } from "./overlay";
import { Resource } from "./resource";
import type { ShapeModel } from "./shape-model";
import type { Viewport } from "./viewport";

const MIN_DRAFT_ELEMENT_COUNT = 10_000;
const NEUTRAL_HIGHLIGHT_COLOR = "#ffd84d";

const isExploded = computed(() => tools.explosion.value > 0);
const groupRoute = computed(() => {
  const overlay = tools.overlay.value;
  if (overlay === "segments" || overlay === "instances") return overlay;
  if (!isExploded.value) return null;
  return modelId.value ? "instances" : "segments";
});

export class OpenShape {
  readonly key: ShapeKey;
  readonly model: ShapeModel;
  readonly stroke = signal<{ mask: Mask; label: number } | null>(null); // while the brush is down
  readonly highlight = signal<Mask | null>(null);
  readonly chosenSegmentCount = signal<number | null>(null);
  readonly segmentCount = computed(() => this.chosenSegmentCount.value ?? this.tree.data.value?.segmentCount ?? null);
  readonly tree: Resource<{ segmentCount: number; leafCount: number }>;
  readonly savedLabels: Resource<{ values: Int32Array; version: number }>;
  readonly prediction: Resource<ElementPrediction & { modelId: string }>;
  readonly #draft: Resource<{ labels: Int32Array; modelId: string }>; // shown while a large shape's is refined
  readonly groups: Resource<Int32Array>;
  readonly userLabels = computed(() => this.#applyPendingEdits());
  readonly #disposers: (() => void)[];

  constructor(shape: ShapeKey, model: ShapeModel, viewport: Viewport) {
    this.key = shape;
    this.model = model;
    this.tree = new Resource(() => () => fetchJson("prepare", { shape }));
    this.savedLabels = new Resource(() => {
      annotationVersion.value;
      return () => this.#fetchLabels();
    });
    this.prediction = new Resource(() => {
      annotationVersion.value; // a tag overrides the prediction
      const threshold = tools.threshold.value;
      const id = modelId.value;
      return id ? () => this.#fetchPrediction(id, threshold) : null;
    });
    this.#draft = new Resource(() => {
      const id = modelId.value;
      return id && model.elementCount >= MIN_DRAFT_ELEMENT_COUNT ? () => this.#fetchDraft(id) : null;
    });
    this.groups = new Resource(() => {
      const route = groupRoute.value;
      const segmentCount = this.segmentCount.value;
      const isAvailable = route === "instances" ? annotationVersion.value && modelId.value : route && segmentCount;
      if (!route || !isAvailable) return null;
      return async () => new Int32Array((await fetchBinary(route, { shape, segmentCount })).buffer);
    });
    const drawFunctions = [
      () => this.#drawOverlay(),
      () => drawHighlight(model.tint, model.elementCount, this.highlight.value, getHighlightColor()),
      () => model.explodeGroups(this.groups.data.value, tools.explosion.value),
    ];
    this.#disposers = drawFunctions.map((draw) =>
      effect(() => {
        if (draw()) viewport.requestRender();
      }),
    );
  }

  dispose(): void {
    for (const resource of [this.tree, this.savedLabels, this.prediction, this.#draft, this.groups]) resource.dispose();
    for (const dispose of this.#disposers) dispose();
    this.model.dispose();
  }

  async #fetchLabels() {
    const { buffer, metadata } = await fetchBinary<{ version: number }>("labels", { shape: this.key });
    return { values: new Int32Array(buffer), version: metadata.version };
  }

  async #fetchPrediction(modelId: string, threshold: number) {
    const { buffer } = await fetchBinary("prediction", { shape: this.key, threshold });
    const count = this.model.elementCount;
    if (buffer.byteLength === 0) return null;
    return { labels: new Int32Array(buffer, 0, count), uncertainties: new Uint8Array(buffer, 4 * count), modelId };
  }

  async #fetchDraft(modelId: string) {
    const { buffer } = await fetchBinary("draft", { shape: this.key });
    return buffer.byteLength > 0 ? { labels: new Int32Array(buffer), modelId } : null;
  }

  #getLatestPrediction(): ElementPrediction | null {
    const prediction = this.prediction.data.value;
    const draft = this.#draft.data.value;
    if (!draft || prediction?.modelId === draft.modelId || prediction?.modelId === modelId.value) return prediction;
    return { labels: draft.labels, uncertainties: prediction?.uncertainties ?? new Uint8Array() };
  }

  #applyPendingEdits(): Int32Array {
    const saved = this.savedLabels.data.value;
    const labels = saved?.values.slice() ?? new Int32Array(this.model.elementCount).fill(UNKNOWN);
    for (const { body, mask } of listEditsAfter(saved?.version ?? annotationVersion.value, "paint")) {
      const isThisShape = body.shape?.name === this.key.name && body.shape.signature === this.key.signature;
      if (isThisShape && mask) fillMasked(labels, mask, body.label as number);
    }
    if (this.stroke.value) fillMasked(labels, this.stroke.value.mask, this.stroke.value.label);
    return labels;
  }

  #drawOverlay(): boolean {
    const hiddenLabels = tools.hiddenLabels.value;
    const isolatedLabel = tools.isolatedLabel.value;
    const isIsolated = isolatedLabel === OTHER || parts.value.some(({ id }) => id === isolatedLabel);
    return drawOverlay(this.model.tint, {
      overlay: tools.overlay.value,
      parts: parts.value,
      userLabels: this.userLabels.value,
      prediction: this.#getLatestPrediction(),
      groups: this.groups.data.value,
      isHidden: (label) => (isIsolated ? label !== isolatedLabel : hiddenLabels.has(label)),
    });
  }
}

function getHighlightColor(): string {
  if (tools.tool.value !== "fill") return NEUTRAL_HIGHLIGHT_COLOR;
  if (activeLabel.value === OTHER) return NO_PART_COLOR;
  return parts.value.find(({ id }) => id === activeLabel.value)?.color ?? NEUTRAL_HIGHLIGHT_COLOR;
}
