// Which shapes the gallery lists, in what order, and which to look at next.

import { computed, signal, untracked } from "@preact/signals";
import { tags } from "./edits";
import { selectedPart, selectedShapeName, view } from "./route";
import { learning, paintedRevisions, predictions, shapeKeys } from "./server";

interface Filter {
  title: string;
  needsModel?: boolean;
  includesShape: (name: string) => boolean;
  getSortKey?: (name: string) => number;
}

export const FILTERS = {
  all: { title: "All shapes", includesShape: () => true },
  untagged: { title: "Not yet tagged", includesShape: (name) => getTag(name) === undefined },
  has: { title: "Tagged has", includesShape: (name) => getTag(name) === true },
  lacks: { title: "Tagged lacks", includesShape: (name) => getTag(name) === false },
  painted: { title: "Painted", includesShape: (name) => paintedRevisions.value.has(name) },
  predicted: {
    title: "Found by the model",
    needsModel: true,
    includesShape: (name) => (getProbability(name) ?? 0) >= 0.5,
    getSortKey: (name) => -(getProbability(name) ?? 0),
  },
  uncertain: {
    title: "Least certain first",
    needsModel: true,
    includesShape: needsReview,
    getSortKey: (name) => -getUncertainty(name),
  },
  mismatched: {
    title: "Likely wrong tags",
    needsModel: true,
    includesShape: isTagSuspect,
    getSortKey: (name) => -getContradiction(name),
  },
} satisfies Record<string, Filter>;

export type FilterName = keyof typeof FILTERS;

export const filterName = signal<FilterName>("all");
export const nameQuery = signal("");
export const quarterTurns = signal(0);
const selectedPartId = computed(() => selectedPart.value?.id);

// Tags and predictions do not update it, so that cards do not move under the pointer.
export const listedNames = computed(() => {
  const filter: Filter = FILTERS[filterName.value];
  const query = nameQuery.value.toLowerCase();
  const names = [...shapeKeys.value.keys()].filter((name) => name.toLowerCase().includes(query));
  selectedPartId.value;
  return untracked(() => {
    const { includesShape, getSortKey = () => 0 } = filter;
    return names.filter(includesShape).sort((first, second) => getSortKey(first) - getSortKey(second));
  });
});

export const suggestedName = computed(() => {
  const openName = view.value === "shape" ? selectedShapeName.value : null;
  const candidates = [...predictions.value.keys()].filter((name) => needsReview(name) && name !== openName);
  const isMoreUncertain = (first: string, second: string) => getUncertainty(first) > getUncertainty(second);
  return candidates.reduce<string | undefined>(
    (best, name) => (best && isMoreUncertain(best, name) ? best : name),
    undefined,
  );
});

export function getTag(name: string): boolean | undefined {
  return selectedPart.value && tags.value.get(selectedPart.value.id)?.get(name);
}

export function getProbability(name: string): number | undefined {
  return selectedPart.value && predictions.value.get(name)?.probabilities[selectedPart.value.id];
}

export function isTagSuspect(name: string): boolean {
  return getContradiction(name) > 0;
}

// Return the probability of the opposite of the shape's tag, or 0 if nothing contradicts it.
function getContradiction(name: string): number {
  const tag = getTag(name);
  const probability = getProbability(name);
  const suspect = learning.value.model?.suspectedTags.find(
    (item) => item.name === name && item.part === selectedPartId.value && item.has === tag,
  );
  const isContradicted = tag !== undefined && probability !== undefined && tag !== probability >= 0.5;
  return suspect?.probability ?? (isContradicted ? Math.abs(Number(tag) - probability) : 0);
}

// Return the listed name `offset` positions after `name`, if there is one.
export function getNeighborName(name: string | null, offset: number): string | undefined {
  const position = name === null ? -1 : listedNames.value.indexOf(name);
  return listedNames.value[position < 0 ? 0 : position + offset];
}

function needsReview(name: string): boolean {
  return getProbability(name) !== undefined && getTag(name) === undefined && !paintedRevisions.value.has(name);
}

// For tags, it is that of has or lacks, after the shapes that the review of the tags asks for.
function getUncertainty(name: string): number {
  const model = learning.value.model;
  if (!model?.isFromTags) return predictions.value.get(name)?.uncertainty ?? 0;
  const rank = model.tagNext.indexOf(name);
  return rank >= 0 ? model.tagNext.length - rank : -Math.abs((getProbability(name) ?? 0) - 0.5);
}
