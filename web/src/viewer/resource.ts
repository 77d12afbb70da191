import { effect, signal } from "@preact/signals";

// A value that is fetched again whenever a signal that `createRequest` reads has changed.
// One request runs at a time. Those that arrive meanwhile are replaced by the latest.
export class Resource<Value> {
  readonly data = signal<Value | null>(null);
  readonly isLoading = signal(false);
  readonly error = signal("");
  readonly dispose: () => void;
  #nextRequest: (() => Promise<Value | null>) | null = null;

  constructor(createRequest: () => (() => Promise<Value | null>) | null) {
    this.dispose = effect(() => {
      this.#nextRequest = createRequest() ?? (async () => null);
      if (!this.isLoading.peek()) this.#runRequests();
      return () => {
        this.#nextRequest = null;
      };
    });
  }

  async #runRequests(): Promise<void> {
    this.isLoading.value = true;
    await undefined; // leaves the effect, which would otherwise track what the request reads
    while (this.#nextRequest) {
      const request = this.#nextRequest;
      this.#nextRequest = null;
      try {
        this.data.value = await request();
        this.error.value = "";
      } catch (error) {
        this.data.value = null;
        this.error.value = (error as Error).message;
      }
    }
    this.isLoading.value = false;
  }
}
