// Requests to the studio's server, and the types of what it sends.

export interface ShapeKey {
  name: string;
  signature: string;
}

// An element's label is a part's id, or one of these.
export const UNKNOWN = -1;
export const OTHER = -2;

export interface Part {
  id: number;
  name: string;
  color: string;
  tags: [shapeName: string, hasPart: boolean][];
}

export type TrainingSource = "labels" | "tags";

export interface Annotations {
  version: number;
  parts: Part[];
  painted: [shapeName: string, revision: number][];
  undo: string | null;
  redo: string | null;
  problems: string[];
  trainableParts: Record<TrainingSource, number[]>;
}

export interface Prediction {
  name: string;
  revision: number;
  warning: string;
  probabilities: Record<number, number | undefined>;
  uncertainty: number;
}

export interface Model {
  id: string;
  partIds: number[];
  summary: string;
  isFromTags: boolean;
  suspectedTags: { name: string; part: number; has: boolean; probability: number }[]; // of the opposite
  tagNext: string[];
}

export interface Learning {
  source: "live" | "trained";
  hasTrainedModel: boolean;
  isFitting: boolean;
  isBusy: boolean;
  error: string;
  model: Model | null;
  skipped: string[];
  predictions: Prediction[];
}

export interface Job {
  progress: { stage: string; completed: number; total: number } | null;
  outcome: { id: number; message: string; details: string[]; hasFailed: boolean } | null;
}

export class RequestError extends Error {
  // Whether the same request may succeed later, as when a file is locked.
  readonly isTemporary: boolean;

  constructor(message: string, isTemporary: boolean) {
    super(message);
    this.isTemporary = isTemporary;
  }
}

const MAX_KEEPALIVE_LENGTH = 30_000; // browsers allow 64 kB in total

async function sendRequest(route: string, body: object): Promise<Response> {
  const text = JSON.stringify(body);
  const response = await fetch(`/api/${route}`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: text,
    keepalive: route.startsWith("edit/") && text.length < MAX_KEEPALIVE_LENGTH,
  }).catch(() => {
    throw new RequestError("The studio's server does not answer. Is it still running?", true);
  });
  if (response.ok) return response;
  const fallback = { error: `The server failed with status ${response.status}. See the terminal for details.` };
  const { error } = await response.json().catch(() => fallback);
  throw new RequestError(error, response.status === 503 || response.status === 403);
}

export async function fetchJson<Result>(route: string, body: object = {}): Promise<Result> {
  return (await sendRequest(route, body)).json();
}

export async function fetchBinary<Metadata>(route: string, body: object) {
  const response = await sendRequest(route, body);
  const metadata: Metadata = JSON.parse(response.headers.get("Metadata") ?? "{}");
  return { buffer: await response.arrayBuffer(), metadata };
}
