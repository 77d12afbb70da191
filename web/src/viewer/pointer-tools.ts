// What the pointer does in the 3D view: preview a fill, click it, brush, and split or merge instances.

import { computed, effect, signal } from "@preact/signals";
import { fetchBinary, type ShapeKey, UNKNOWN } from "../store/api";
import { submitEdit } from "../store/edits";
import { addElement, createMask, hasElement, type Mask } from "../store/mask";
import { activeLabel } from "../store/route";
import * as tools from "../store/tools";
import type { OpenShape } from "./open-shape";
import { Resource } from "./resource";
import type { Pointer, Viewport } from "./viewport";

const MAX_CLICK_DISTANCE = 4; // pixels; a longer drag orbits
const STAMPS_PER_RADIUS = 2;
const WHEEL_STEP = 80; // of `deltaY`, for one level

// A selection that was clicked before it had a part. The page then asks for a name.
export const unnamedSelection = signal<{ shape: ShapeKey; mask: Mask } | null>(null);
export const pointerPosition = signal<Pointer | null>(null);

export class PointerTools {
  readonly firstInstanceElement = signal<number | null>(null); // of a merge
  readonly #shape: OpenShape;
  readonly #viewport: Viewport;
  readonly #hoveredElement = signal<number | null>(null);
  readonly #preview: Resource<{ options: string; mask: Mask }>;
  readonly #listeners = new AbortController();
  readonly #disposeHighlight: () => void;
  #pressPosition: Pointer | null = null;
  #wheelDistance = 0;

  constructor(shape: OpenShape, viewport: Viewport) {
    this.#shape = shape;
    this.#viewport = viewport;
    const hoverRequest = computed(() => {
      const element = this.#hoveredElement.value;
      const isSelecting = tools.tool.value === "fill" || tools.tool.value === "split";
      return element !== null && isSelecting && shape.tree.data.value ? JSON.stringify(this.#getClick(element)) : null;
    });
    this.#preview = new Resource(() => {
      const click = hoverRequest.value && JSON.parse(hoverRequest.value);
      return click && (async () => ({ options: describeOptions(click), mask: await this.#fetchSelection(click) }));
    });
    this.#disposeHighlight = effect(() => {
      shape.highlight.value = this.#computeHighlight();
    });
    // Capturing precedes the orbit controls, which must not see a brush stroke.
    const options = { signal: this.#listeners.signal, capture: true };
    const { canvas } = viewport;
    canvas.addEventListener("pointerdown", (event) => this.#handlePress(event), options);
    canvas.addEventListener("pointermove", (event) => this.#handleMove(event), options);
    canvas.addEventListener("pointerup", (event) => this.#handleRelease(event), options);
    canvas.addEventListener("pointercancel", () => this.#finishStroke(), options);
    canvas.addEventListener("pointerleave", () => this.#handleLeave(), options);
    canvas.addEventListener("wheel", (event) => this.#handleWheel(event), { ...options, passive: false });
  }

  dispose(): void {
    this.#finishStroke();
    this.#listeners.abort();
    this.#preview.dispose();
    this.#disposeHighlight();
  }

  #handlePress(event: PointerEvent): void {
    if (event.button !== 0 || event.shiftKey) return;
    const position = getPosition(event);
    const label = activeLabel.value;
    this.#pressPosition = position;
    if (tools.tool.value !== "brush" || label === null || !this.#viewport.pickElement(position)) return;
    event.stopImmediatePropagation();
    this.#viewport.canvas.setPointerCapture(event.pointerId);
    this.#shape.stroke.value = { mask: createMask(this.#shape.model.elementCount), label };
    this.#extendStroke(position, position);
  }

  #handleMove(event: PointerEvent): void {
    const position = getPosition(event);
    if (this.#shape.stroke.value) this.#extendStroke(pointerPosition.value ?? position, position);
    else if (this.#pressPosition && getDistance(this.#pressPosition, position) > MAX_CLICK_DISTANCE) {
      this.#pressPosition = null;
    }
    pointerPosition.value = position;
    if (this.#pressPosition) return;
    const isHovering = event.buttons === 0 && tools.tool.value !== "brush";
    this.#hoveredElement.value = isHovering ? (this.#viewport.pickElement(position)?.element ?? null) : null;
  }

  #handleRelease(event: PointerEvent): void {
    const isClick = this.#pressPosition !== null && event.button === 0;
    this.#pressPosition = null;
    if (this.#shape.stroke.value) {
      this.#finishStroke();
      return;
    }
    const hit = isClick && this.#viewport.pickElement(getPosition(event));
    if (!hit) return;
    if (tools.tool.value === "merge") this.#clickInstance(hit.element);
    else this.#clickSelection(hit.element, event.ctrlKey || event.metaKey);
    this.#hoveredElement.value = null; // so that the result is not covered by the next preview
  }

  #handleLeave(): void {
    this.#hoveredElement.value = null;
    pointerPosition.value = null;
  }

  #handleWheel(event: WheelEvent): void {
    if (!event.altKey) return;
    event.preventDefault();
    event.stopImmediatePropagation();
    this.#wheelDistance += event.deltaY;
    if (Math.abs(this.#wheelDistance) < WHEEL_STEP) return;
    tools.resizeSelection(-Math.sign(this.#wheelDistance));
    this.#wheelDistance = 0;
  }

  #clickSelection(element: number, isNewPart: boolean): void {
    const shape = this.#shape.key;
    const click = this.#getClick(element);
    const preview = this.#preview.data.value;
    const isPreviewed = preview?.options === describeOptions(click) && hasElement(preview.mask, element);
    const mask = isPreviewed ? preview.mask : undefined;
    const loadMask = () => this.#fetchSelection(click);
    const label = activeLabel.value;
    if (tools.tool.value === "split") {
      submitEdit({ route: "split-instance", body: { shape, element }, mask, loadMask });
    } else if (label === null || isNewPart) {
      Promise.resolve(mask ?? loadMask()).then((mask) => {
        unnamedSelection.value = { shape, mask };
      });
    } else {
      submitEdit({ route: "paint", body: { shape, label }, mask, loadMask });
    }
  }

  #clickInstance(element: number): void {
    const first = this.firstInstanceElement.value;
    const instances = this.#shape.groups.data.value;
    if (!instances || instances[element] < 0) return;
    this.firstInstanceElement.value = first === null ? element : null;
    if (first !== null && instances[first] !== instances[element]) {
      submitEdit({ route: "merge-instances", body: { shape: this.#shape.key, first, second: element } });
    }
  }

  #extendStroke(start: Pointer, end: Pointer): void {
    const stroke = this.#shape.stroke.value;
    const radius = tools.brushRadius.value;
    const stampCount = Math.ceil((STAMPS_PER_RADIUS * getDistance(start, end)) / radius) || 1;
    for (let stamp = 1; stroke && stamp <= stampCount; stamp++) {
      const fraction = stamp / stampCount;
      const position = { x: start.x + fraction * (end.x - start.x), y: start.y + fraction * (end.y - start.y) };
      const hit = this.#viewport.pickElement(position);
      if (!hit) continue;
      addElement(stroke.mask, hit.element);
      this.#shape.model.selectBall(hit.point, radius * this.#viewport.getPixelSize(hit.point), stroke.mask);
    }
    this.#shape.stroke.value = stroke && { ...stroke };
  }

  #finishStroke(): void {
    const stroke = this.#shape.stroke.peek();
    if (stroke)
      submitEdit({ route: "paint", body: { shape: this.#shape.key, label: stroke.label }, mask: stroke.mask });
    this.#shape.stroke.value = null;
  }

  #getClick(element: number) {
    const isSplitting = tools.tool.value === "split";
    const showsSegments = tools.overlay.value === "segments";
    const label = activeLabel.value;
    // Only a correction is to select a piece of what is painted.
    const isCorrection = label !== UNKNOWN && label !== this.#shape.userLabels.value[element] && !isSplitting;
    const isWholeSegment = showsSegments || (tools.fillMode.value === "part" && !isCorrection);
    return {
      element,
      mode: isWholeSegment ? "segment" : tools.fillMode.value,
      label: isWholeSegment ? null : label,
      level: tools.fillLevel.value,
      withRepeats: tools.withRepeats.value && !isSplitting,
      segmentCount: showsSegments ? this.#shape.segmentCount.value : null,
    };
  }

  async #fetchSelection(click: object): Promise<Mask> {
    return new Uint8Array((await fetchBinary("selection", { shape: this.#shape.key, ...click })).buffer);
  }

  #computeHighlight(): Mask | null {
    const hoveredElement = this.#hoveredElement.value;
    if (unnamedSelection.value) return unnamedSelection.value.mask;
    if (tools.tool.value !== "merge") return hoveredElement === null ? null : (this.#preview.data.value?.mask ?? null);
    const instances = this.#shape.groups.data.value ?? new Int32Array();
    const elements = [hoveredElement, this.firstInstanceElement.value].filter((element) => element !== null);
    const selectedInstances = elements.map((element) => instances[element]).filter((instance) => instance >= 0);
    const mask = createMask(instances.length);
    instances.forEach((instance, element) => {
      if (selectedInstances.includes(instance)) addElement(mask, element);
    });
    return mask;
  }
}

function describeOptions(click: object): string {
  return JSON.stringify({ ...click, element: null });
}

function getPosition(event: PointerEvent): Pointer {
  return { x: event.offsetX, y: event.offsetY };
}

function getDistance(first: Pointer, second: Pointer): number {
  return Math.hypot(first.x - second.x, first.y - second.y);
}
