// Passing messages. They are apart from a job's progress, which they therefore never hide.

import { signal } from "@preact/signals";

export interface Notice {
  text: string;
  isError: boolean;
}

const NOTICE_TIMEOUT_MS = 3000;

export const notice = signal<Notice | null>(null);

export function showError(error: unknown): void {
  notice.value = { text: error instanceof Error ? error.message : String(error), isError: true };
}

export function showMessage(text: string): void {
  const message = { text, isError: false };
  notice.value = message;
  setTimeout(() => {
    if (notice.value === message) notice.value = null;
  }, NOTICE_TIMEOUT_MS);
}
