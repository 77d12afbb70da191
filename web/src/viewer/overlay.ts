// From labels and predictions to each element's tint.

import { Color, SRGBColorSpace } from "three";
import { OTHER, type Part, UNKNOWN } from "../store/api";
import { hasElement, type Mask } from "../store/mask";
import type { Overlay } from "../store/tools";
import { IS_HIDDEN, IS_HIGHLIGHTED, IS_PREDICTED, type Tint } from "./tint";

export const NO_PART_COLOR = "#5f646e";
export const UNCERTAIN_COLOR = "#e6007e";
const OPACITY = 240;
const FADE = 0.72;
const GOLDEN_RATIO = 0.618034;

type Rgb = number[];

export interface ElementPrediction {
  labels: Int32Array;
  uncertainties: Uint8Array;
}

export interface OverlayInputs {
  overlay: Overlay;
  parts: Part[];
  userLabels: Int32Array;
  prediction: ElementPrediction | null;
  groups: Int32Array | null; // segments or instances
  isHidden: (label: number) => boolean;
}

// Each of these functions returns whether a new frame is needed.
export function drawOverlay(tint: Tint, inputs: OverlayInputs): boolean {
  const { overlay, userLabels, prediction, groups } = inputs;
  const labelColors = new Map(inputs.parts.map((part) => [part.id, parseColor(part.color)]));
  const noPartColor = parseColor(NO_PART_COLOR);
  const uncertainColor = parseColor(UNCERTAIN_COLOR);
  const groupColors: Rgb[] = [];
  let hasTint = false;
  for (let element = 0; element < userLabels.length; element++) {
    const isPredicted = userLabels[element] === UNKNOWN;
    const label = isPredicted ? (prediction?.labels[element] ?? OTHER) : userLabels[element];
    let color = isPredicted || label !== OTHER ? labelColors.get(label) : noPartColor;
    let opacity = OPACITY;
    if (overlay === "materials") {
      color = undefined;
    } else if (overlay === "uncertainty" && isPredicted) {
      color = uncertainColor;
      opacity = prediction?.uncertainties[element] ?? 0;
    } else if (overlay === "instances" || (overlay === "segments" && isPredicted)) {
      const group = groups?.[element] ?? -1;
      if (group >= 0) groupColors[group] ??= getGroupColor(group, overlay === "segments" ? 0.78 : 0.55);
      color = groupColors[group];
    }
    const offset = 4 * element;
    for (let channel = 0; color && channel < 3; channel++) tint.colors[offset + channel] = color[channel];
    tint.colors[offset + 3] = color ? opacity : 0;
    tint.flags[offset + IS_PREDICTED] = isPredicted && overlay === "parts" ? 255 : 0;
    tint.flags[offset + IS_HIDDEN] = inputs.isHidden(label) ? 255 : 0;
    hasTint ||= color !== undefined;
  }
  tint.uniforms.fade.value = hasTint ? FADE : 0;
  return tint.uploadChanges();
}

export function drawHighlight(tint: Tint, elementCount: number, mask: Mask | null, color: string): boolean {
  for (let element = 0; element < elementCount; element++) {
    tint.flags[4 * element + IS_HIGHLIGHTED] = mask && hasElement(mask, element) ? 255 : 0;
  }
  tint.uniforms.highlightColor.value.set(color);
  return tint.uploadChanges() || mask !== null;
}

function getGroupColor(group: number, lightness: number): Rgb {
  const color = new Color().setHSL((0.58 + group * GOLDEN_RATIO) % 1, 0.62, lightness, SRGBColorSpace);
  return parseColor(`#${color.getHexString()}`);
}

function parseColor(color: string): Rgb {
  return [...Uint8Array.fromHex(color.slice(1))];
}
