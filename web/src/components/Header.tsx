import { fetchJson } from "../store/api";
import { stepHistory, unsavedCount } from "../store/edits";
import { listedNames } from "../store/listing";
import { navigateTo, selectedShapeName, VIEWS, type View, view } from "../store/route";
import { annotations, job, learning, shapes } from "../store/server";
import { IconButton, SegmentedControl } from "./controls";
import { openDialog } from "./Dialogs";

const VIEW_TITLES = { gallery: "Gallery", shape: "Shape", search: "Search", map: "Map" };

export function Header() {
  const { undo, redo } = annotations.value;
  const isJobRunning = job.value.progress !== null;
  const selectView = (name: View) =>
    navigateTo({ view: name, shapeName: selectedShapeName.value ?? listedNames.value[0] ?? null });
  return (
    <header>
      <h1>{shapes.value.directoryName}</h1>
      <nav>
        {VIEWS.map((name) => (
          <button type="button" key={name} aria-current={name === view.value} onClick={() => selectView(name)}>
            {VIEW_TITLES[name]}
          </button>
        ))}
      </nav>
      <IconButton
        icon="undo"
        title="Undo"
        shortcut={undo ?? "Ctrl-Z"}
        disabled={!undo}
        onClick={() => stepHistory("undo")}
      />
      <IconButton
        icon="redo"
        title="Redo"
        shortcut={redo ?? "Ctrl-Y"}
        disabled={!redo}
        onClick={() => stepHistory("redo")}
      />
      <ModelStatus />
      <IconButton icon="help" title="Shortcuts" shortcut="?" onClick={() => openDialog({ kind: "help" })} />
      <button type="button" disabled={isJobRunning} onClick={() => openDialog({ kind: "train" })}>
        Train…
      </button>
      <button
        type="button"
        class="primary"
        disabled={isJobRunning || !learning.value.model}
        onClick={() => openDialog({ kind: "export" })}
      >
        Export…
      </button>
    </header>
  );
}

function ModelStatus() {
  const { model, isFitting, isBusy, source, hasTrainedModel } = learning.value;
  const idleText = source === "trained" ? "A part of this model was removed. Train again" : "Nothing learned yet";
  return (
    <>
      <span id="model-status" class={model ? "ready" : ""} aria-busy={isBusy || unsavedCount.value > 0}>
        {isFitting && !model ? "Learning…" : (model?.summary ?? idleText)}
      </span>
      {hasTrainedModel && (
        <SegmentedControl
          label="Model"
          value={source}
          options={[
            ["live", "Live"],
            ["trained", "Trained"],
          ]}
          onChange={(source) => fetchJson("source", { source })}
        />
      )}
    </>
  );
}
