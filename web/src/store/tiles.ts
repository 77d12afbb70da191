// Thumbnails. Few load at once, so that they leave the browser's connections free for clicks.

import { computed } from "@preact/signals";
import type { ShapeKey } from "./api";
import { quarterTurns } from "./listing";
import { paintedRevisions, parts, predictions } from "./server";

const MAX_CONCURRENT_COUNT = 2;

interface TileRequest {
  url: string;
  onSettled: (isLoaded: boolean) => void;
}

const pendingRequests = new Set<TileRequest>();
const revisions = new Map<string, { content: string; revision: number }>();
const palette = computed(() => parts.value.map((part) => part.id + part.color).join());
let activeCount = 0;
let nextRevision = Date.now();

// The server draws its present state whatever the URL, so a URL is never reused when an earlier state returns.
export function getTileUrl(shape: ShapeKey, partId?: number): string {
  const overlay = [paintedRevisions.value.get(shape.name), predictions.value.get(shape.name)?.revision];
  const content = overlay.some((value) => value !== undefined) ? [...overlay, palette.value].join() : "";
  if (revisions.get(shape.name)?.content !== content) revisions.set(shape.name, { content, revision: nextRevision++ });
  const parameters = new URLSearchParams({
    ...shape,
    turns: String(quarterTurns.value % 4),
    part: String(partId ?? ""),
    revision: String(revisions.get(shape.name)?.revision),
  });
  return `/api/tile?${parameters}`;
}

// Load `url` into the browser's cache. Return a function that cancels the request.
export function requestTile(url: string, onSettled: TileRequest["onSettled"]): () => void {
  const request = { url, onSettled };
  pendingRequests.add(request);
  startRequests();
  return () => {
    pendingRequests.delete(request);
    request.onSettled = () => {};
  };
}

function startRequests(): void {
  for (const request of pendingRequests) {
    if (activeCount === MAX_CONCURRENT_COUNT) return;
    pendingRequests.delete(request);
    activeCount++;
    const image = new Image();
    image.onload = image.onerror = () => {
      activeCount--;
      request.onSettled(image.naturalWidth > 0);
      startRequests();
    };
    image.src = request.url;
  }
}
