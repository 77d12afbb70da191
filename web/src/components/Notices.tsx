// Lasting problems are banners. A job's progress and a passing message each have a toast of their own.

import { signal } from "@preact/signals";
import { fetchJson } from "../store/api";
import { discardEdits, saveError, sendEdits, unsavedCount } from "../store/edits";
import { notice } from "../store/notices";
import { annotations, connectionError, job, learning } from "../store/server";
import { IconButton } from "./controls";

const MAX_PROBLEM_COUNT = 3;
const dismissedJobId = signal(Number(sessionStorage.getItem("dismissedJobId")));

export function Banners() {
  const { error, skipped } = learning.value;
  const problems = new Set([connectionError.value, ...annotations.value.problems, error, ...skipped].filter(Boolean));
  return (
    <div class="banners" role="alert">
      {saveError.value && (
        <p>
          <span>
            <strong>{unsavedCount.value === 1 ? "1 edit is" : `${unsavedCount.value} edits are`} not saved.</strong>{" "}
            {saveError.value}
          </span>
          <button type="button" onClick={sendEdits}>
            Try again
          </button>
          <button type="button" onClick={discardEdits}>
            Discard
          </button>
        </p>
      )}
      {[...problems].slice(0, MAX_PROBLEM_COUNT).map((problem) => (
        <p key={problem}>{problem}</p>
      ))}
    </div>
  );
}

export function Toasts() {
  const closeNotice = () => {
    notice.value = null;
  };
  return (
    <div class="toasts" role="status">
      {notice.value && (
        <div id="notice" class={notice.value.isError ? "toast failed" : "toast"}>
          <p>{notice.value.text}</p>
          <IconButton icon="close" title="Close" onClick={closeNotice} />
        </div>
      )}
      <JobToast />
    </div>
  );
}

function JobToast() {
  const { progress, outcome } = job.value;
  if (progress) {
    return (
      <div id="job" class="toast">
        <p>{progress.stage}…</p>
        {progress.total ? <progress value={progress.completed / progress.total} /> : <progress key="indeterminate" />}
        <button type="button" onClick={() => fetchJson("job/cancel")}>
          Cancel
        </button>
      </div>
    );
  }
  if (!outcome || outcome.id === dismissedJobId.value) return null;
  const dismissJob = () => {
    dismissedJobId.value = outcome.id;
    sessionStorage.setItem("dismissedJobId", String(outcome.id));
  };
  return (
    <div id="job" class={outcome.hasFailed ? "toast failed" : "toast"}>
      <div>
        <p>{outcome.message}</p>
        <ul>
          {outcome.details.map((detail) => (
            <li key={detail}>{detail}</li>
          ))}
        </ul>
      </div>
      <IconButton icon="close" title="Close" onClick={dismissJob} />
    </div>
  );
}
