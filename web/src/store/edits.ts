// The queue of edits. Each names its shape and part when it is made, and they are sent one at a time, in order.

import { computed, signal } from "@preact/signals";
import { fetchJson, RequestError, type ShapeKey } from "./api";
import type { Mask } from "./mask";
import { showError, showMessage } from "./notices";
import { navigateTo, view } from "./route";
import { annotations } from "./server";

interface EditBody {
  shape?: ShapeKey;
  part?: number;
  has?: boolean | null;
  label?: number;
  [name: string]: unknown;
}

interface EditResponse {
  version: number;
  part?: number;
  shape?: string | null;
  description?: string | null;
}

export interface Edit {
  route: string;
  body: EditBody;
  mask?: Mask;
  loadMask?: () => Promise<Mask>; // called when the earlier edits are saved
  onSaved?: (response: EditResponse) => void;
  version?: number; // of the first annotations that include it
}

const SAVE_POLL_INTERVAL_MS = 20;
const SAVED_EDIT_COUNT = 20; // they are shown until the state that includes them arrives

const edits = signal<Edit[]>([]);
let isSending = false;

export const unsavedCount = computed(() => edits.value.filter((edit) => edit.version === undefined).length);
// Why the queue has stopped. Its edits stay until they are sent again or discarded.
export const saveError = signal("");

// The tags by part id and shape name, with the edits that the server's state does not have yet.
export const tags = computed(() => {
  const { parts, version } = annotations.value;
  const tagsByPart = new Map(parts.map((part) => [part.id, new Map(part.tags)]));
  for (const { body } of listEditsAfter(version, "tag")) {
    const partTags = tagsByPart.get(body.part as number);
    const { name } = body.shape as ShapeKey;
    if (typeof body.has === "boolean") partTags?.set(name, body.has);
    else partTags?.delete(name);
  }
  return tagsByPart;
});

export function listEditsAfter(version: number, route: string): Edit[] {
  return edits.value.filter((edit) => edit.route === route && (edit.version ?? Number.POSITIVE_INFINITY) > version);
}

export function submitEdit(edit: Edit): void {
  edits.value = [...edits.value, edit];
  if (!saveError.value) sendEdits();
}

export function addPart(name: string, onAdded?: (partId: number) => void): void {
  submitEdit({
    route: "add-part",
    body: { name: name.trim() },
    onSaved: ({ part }) => {
      navigateTo({ label: part });
      onAdded?.(part as number);
    },
  });
}

export function stepHistory(direction: "undo" | "redo"): void {
  submitEdit({
    route: direction,
    body: {},
    onSaved: ({ description, shape }) => {
      if (description) showMessage(`${direction === "undo" ? "Undone" : "Redone"}: ${description}`);
      if (shape && (view.value === "shape" || view.value === "gallery")) navigateTo({ shapeName: shape });
    },
  });
}

// Start a job once the edits before it are saved, so that it includes them.
export async function startJob(name: string, options: object = {}): Promise<void> {
  while (unsavedCount.value > 0) {
    if (saveError.value) throw new Error("Some edits are not saved. Try them again, or discard them, first.");
    await new Promise((resolve) => setTimeout(resolve, SAVE_POLL_INTERVAL_MS));
  }
  await fetchJson(`job/${name}`, options);
}

export function discardEdits(): void {
  edits.value = [];
  saveError.value = "";
}

export async function sendEdits(): Promise<void> {
  if (isSending) return;
  isSending = true;
  saveError.value = "";
  while (!saveError.value) {
    const edit = edits.value.find(({ version }) => version === undefined);
    if (!edit) break;
    try {
      await sendEdit(edit);
    } catch (error) {
      if (error instanceof RequestError && error.isTemporary) {
        saveError.value = error.message;
      } else {
        edits.value = edits.value.filter((other) => other !== edit);
        showError(error);
      }
    }
  }
  isSending = false;
}

async function sendEdit(edit: Edit): Promise<void> {
  if (!edit.mask && edit.loadMask) {
    edit.mask = await edit.loadMask();
    edits.value = [...edits.value];
  }
  const response = await fetchJson<EditResponse>(`edit/${edit.route}`, { ...edit.body, mask: edit.mask?.toBase64() });
  edit.version = response.version;
  edits.value = edits.value.slice(Math.max(0, edits.value.indexOf(edit) - SAVED_EDIT_COUNT));
  edit.onSaved?.(response);
}

addEventListener("beforeunload", (event) => {
  // A single edit that is being sent outlives the page.
  if (unsavedCount.value > 1 || saveError.value) event.preventDefault();
});
