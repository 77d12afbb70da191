// The settings of the 3D view, which persist from one shape to the next.

import { batch, signal } from "@preact/signals";

export type Tool = "fill" | "brush" | "split" | "merge";
export type FillMode = "part" | "region" | "cavity" | "component" | "material";
export type Overlay = "parts" | "uncertainty" | "segments" | "instances" | "materials";

export const MIN_BRUSH_RADIUS = 4;
export const MAX_BRUSH_RADIUS = 120;
const MAX_FILL_LEVEL = 20;

export const tool = signal<Tool>("fill");
export const fillMode = signal<FillMode>("part");
export const fillLevel = signal(0);
export const withRepeats = signal(true);
export const brushRadius = signal(24); // pixels
export const overlay = signal<Overlay>("parts");
export const threshold = signal(0.5);
export const explosion = signal(0);
export const hiddenLabels = signal<ReadonlySet<number>>(new Set());
export const isolatedLabel = signal<number | null>(null);

export function selectTool(name: Tool): void {
  batch(() => {
    tool.value = name;
    fillLevel.value = 0;
    if (name === "split" || name === "merge") overlay.value = "instances";
    else if (overlay.value === "instances") overlay.value = "parts";
  });
}

export function toggleHidden(label: number): void {
  hiddenLabels.value = hiddenLabels.value.symmetricDifference(new Set([label]));
}

export function toggleIsolated(label: number): void {
  isolatedLabel.value = isolatedLabel.value === label ? null : label;
}

export function revealAll(): void {
  hiddenLabels.value = new Set();
  isolatedLabel.value = null;
}

// Grow the brush or the fill by one step, or shrink it if `direction` is -1.
export function resizeSelection(direction: number): void {
  const radius = Math.round(brushRadius.value * 1.25 ** direction);
  if (tool.value === "brush") brushRadius.value = Math.min(MAX_BRUSH_RADIUS, Math.max(MIN_BRUSH_RADIUS, radius));
  else fillLevel.value = Math.min(MAX_FILL_LEVEL, Math.max(-MAX_FILL_LEVEL, fillLevel.value + direction));
}
