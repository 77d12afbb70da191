// The view, the shape and the part that are selected. They are in the URL, so that a reload keeps them.

import { computed, signal } from "@preact/signals";
import { OTHER, UNKNOWN } from "./api";
import { parts } from "./server";

export const VIEWS = ["gallery", "shape", "search", "map"] as const;
export type View = (typeof VIEWS)[number];

interface Route {
  view: View;
  shapeName: string | null;
  label: number | null;
}

const route = signal(parseRoute());

export const view = computed(() => route.value.view);
export const selectedShapeName = computed(() => route.value.shapeName);
export const selectedPart = computed(() => parts.value.find(({ id }) => id === route.value.label) ?? parts.value.at(0));
// What a click paints: the selected part, OTHER, or UNKNOWN to erase. It is null while there is no part.
export const activeLabel = computed(() => {
  const { label, view } = route.value;
  return view === "shape" && (label === OTHER || label === UNKNOWN) ? label : (selectedPart.value?.id ?? null);
});

export function navigateTo(changes: Partial<Route>): void {
  const next = { ...route.value, ...changes };
  const parameters = new URLSearchParams({ view: next.view });
  if (next.shapeName !== null) parameters.set("shape", next.shapeName);
  if (next.label !== null) parameters.set("part", String(next.label));
  if (next.view === route.value.view) history.replaceState(null, "", `#${parameters}`);
  else history.pushState(null, "", `#${parameters}`);
  route.value = next;
}

function parseRoute(): Route {
  const parameters = new URLSearchParams(location.hash.slice(1));
  return {
    view: VIEWS.find((name) => name === parameters.get("view")) ?? "gallery",
    shapeName: parameters.get("shape"),
    label: parameters.has("part") ? Number(parameters.get("part")) : null,
  };
}

addEventListener("popstate", () => {
  route.value = parseRoute();
});
