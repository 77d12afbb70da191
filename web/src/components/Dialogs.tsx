import { signal } from "@preact/signals";
import { useEffect, useState } from "preact/hooks";
import { fetchJson, type Part, type TrainingSource } from "../store/api";
import { addPart, startJob, submitEdit } from "../store/edits";
import { annotations, learning, parts } from "../store/server";
import { unnamedSelection } from "../viewer/pointer-tools";
import { Dialog } from "./controls";

type DialogRequest = { kind: "export" | "train" | "import" | "prompt" | "help" } | { kind: "part"; part: Part };

const EXPORT_FORMATS = [
  ["scene", "Scenes", "your files, with a named node for each instance (GLB)"],
  ["fields", "Fields", "your files, with the labels as fields (PLY or LAS)"],
  ["glb", "Coloured models", "GLB"],
  ["ply", "Coloured models", "PLY"],
  ["obj", "Groups", "one for each part (OBJ)"],
  ["seg", "Label files", "SEG"],
  ["npz", "Arrays", "NPZ"],
];

const SHORTCUTS = [
  ["Ctrl-Z, Ctrl-Y", "Undo, redo"],
  ["1 to 9, 0, E", "Select a part, No part, the eraser"],
  ["Y, N, U", "Tag as has, tag as lacks, clear the tag"],
  ["Arrows, Enter, Esc", "Move between shapes, open one, go back"],
  ["F, B", "Fill, brush"],
  ["[ and ], or Alt-scroll", "Shrink and grow the fill or the brush"],
  ["Ctrl-click", "Fill with a new part"],
  ["Drag, or middle-drag", "Orbit"],
  ["Shift-drag, or right-drag", "Pan"],
  ["Home; Numpad 1, 3, 7", "Reset the view; look along an axis"],
  ["H, /, Alt-H", "Hide the part, isolate it, show all"],
];

const DIALOG_COMPONENTS = {
  export: ExportDialog,
  train: TrainDialog,
  import: ImportDialog,
  prompt: PromptDialog,
  help: HelpDialog,
};

const dialogRequest = signal<DialogRequest | null>(null);

export function openDialog(request: DialogRequest): void {
  dialogRequest.value = request;
}

function closeDialog(): void {
  dialogRequest.value = null;
  unnamedSelection.value = null;
}

export function Dialogs() {
  const request = dialogRequest.value;
  if (unnamedSelection.value) return <NameDialog />;
  if (!request) return null;
  if (request.kind === "part") return <PartDialog part={request.part} />;
  const Component = DIALOG_COMPONENTS[request.kind];
  return <Component />;
}

function NameDialog() {
  const paintSelection = (form: FormData) => {
    const { shape, mask } = unnamedSelection.value ?? {};
    addPart(String(form.get("name")), (label) => submitEdit({ route: "paint", body: { shape, label }, mask }));
  };
  return (
    <Dialog title="Name this part" action="Add" onSubmit={paintSelection} onClose={closeDialog}>
      <input name="name" aria-label="Name" placeholder="wheel" maxLength={60} autocomplete="off" required />
    </Dialog>
  );
}

function PartDialog({ part }: { part: Part }) {
  const [target, setTarget] = useState("");
  const otherParts = parts.value.filter(({ id }) => id !== part.id);
  const savePart = (form: FormData) => {
    const name = String(form.get("name")).trim();
    if (target) submitEdit({ route: "remove-part", body: { part: part.id, target: Number(target) } });
    else if (name !== part.name) submitEdit({ route: "rename-part", body: { part: part.id, name } });
  };
  const removePart = () => {
    submitEdit({ route: "remove-part", body: { part: part.id, target: null } });
    closeDialog();
  };
  return (
    <Dialog
      title={`Edit “${part.name}”`}
      action={target ? "Merge" : "Rename"}
      onSubmit={savePart}
      onClose={closeDialog}
    >
      <label class="field">
        Name
        <input
          name="name"
          defaultValue={part.name}
          maxLength={60}
          disabled={Boolean(target)}
          autocomplete="off"
          required
        />
      </label>
      {otherParts.length > 0 && (
        <label class="field">
          Merge into
          <select value={target} onChange={({ currentTarget }) => setTarget(currentTarget.value)}>
            <option value="">Nothing</option>
            {otherParts.map(({ id, name }) => (
              <option key={id} value={id}>
                {name}
              </option>
            ))}
          </select>
        </label>
      )}
      <p class="muted">This changes the tags and the labels of every shape. You can undo it.</p>
      <button type="button" class="danger" onClick={removePart}>
        Remove this part
      </button>
    </Dialog>
  );
}

function ExportDialog() {
  const startExport = (form: FormData) =>
    startJob("export", {
      formats: form.getAll("format"),
      split: form.has("split"),
      splitInstances: form.has("splitInstances"),
    });
  return (
    <Dialog title="Export every shape" action="Export" onSubmit={startExport} onClose={closeDialog}>
      <p class="muted">
        Your tags, labels and instances overrule the {learning.value.source} model. The instance table, a summary and
        the model are always written. This replaces the previous export.
      </p>
      {EXPORT_FORMATS.map(([format, title, description]) => (
        <label key={format}>
          <input type="checkbox" name="format" value={format} defaultChecked={format === "scene"} />
          {title} <span class="muted">{description}</span>
        </label>
      ))}
      <hr />
      <label>
        <input type="checkbox" name="split" /> Also a file for each part
      </label>
      <label>
        <input type="checkbox" name="splitInstances" /> Also a file for each instance
      </label>
    </Dialog>
  );
}

function TrainDialog() {
  const { trainableParts } = annotations.value;
  const defaultSource = trainableParts.labels.length > trainableParts.tags.length ? "labels" : "tags";
  const renderOption = (source: TrainingSource, title: string, requirement: string) => {
    const names = parts.value.filter(({ id }) => trainableParts[source].includes(id)).map(({ name }) => name);
    return (
      <label>
        <input
          type="radio"
          name="source"
          value={source}
          disabled={!names.length}
          defaultChecked={source === defaultSource && names.length > 0}
        />
        {title} <span class="muted">{names.length ? names.join(", ") : requirement}</span>
      </label>
    );
  };
  return (
    <Dialog
      title="Train a full model"
      action="Train"
      isActionDisabled={!trainableParts[defaultSource].length}
      onSubmit={(form) => startJob("train", { source: form.get("source") })}
      onClose={closeDialog}
    >
      <p class="muted">
        The live model is quick. A full one learns from all your work, with image features or a network where they help,
        and takes up to a few minutes.
      </p>
      {renderOption("labels", "From paint", "needs one painted shape")}
      {renderOption("tags", "From tags", "needs 2 shapes tagged each way")}
    </Dialog>
  );
}

function ImportDialog() {
  const [sources, setSources] = useState<{ words: string[]; fields: string[] }>();
  useEffect(() => {
    fetchJson<typeof sources>("label-sources").then(setSources);
  }, []);
  const startImport = (form: FormData) => {
    const typedPatterns = String(form.get("patterns")).split(",");
    const patterns = [...form.getAll("word"), ...typedPatterns.filter((pattern) => pattern.trim())];
    return startJob("import", { patterns, field: form.get("field") || null });
  };
  return (
    <Dialog title="Start from the files' names or fields" action="Import" onSubmit={startImport} onClose={closeDialog}>
      <p class="muted">A file that has a match is labelled in full, except where you have painted.</p>
      <h3>Names of nodes and materials</h3>
      <div class="chips">
        {!sources && <span class="muted">Reading the files…</span>}
        {sources?.words.length === 0 && <span class="muted">None were found.</span>}
        {sources?.words.map((word) => (
          <label key={word}>
            <input type="checkbox" name="word" value={word} />
            {word}
          </label>
        ))}
      </div>
      <input
        name="patterns"
        aria-label="Other patterns"
        placeholder="Others, such as: door, window=glass*"
        autocomplete="off"
      />
      <label class="field">
        Field
        <input
          name="field"
          list="fields"
          placeholder={sources?.fields.join(", ") || "None were found"}
          autocomplete="off"
        />
      </label>
      <datalist id="fields">
        {sources?.fields.map((field) => (
          <option key={field} value={field} />
        ))}
      </datalist>
    </Dialog>
  );
}

function PromptDialog() {
  const startPrompt = (form: FormData) => startJob("prompt", Object.fromEntries(form));
  return (
    <Dialog title="Start from a word" action="Find" onSubmit={startPrompt} onClose={closeDialog}>
      <p class="muted">
        An image model tags the shapes that clearly have the part or lack it, and your own tags stay. This needs the
        vision extra, which downloads that model the first time.
      </p>
      <label class="field">
        Part
        <input name="prompt" placeholder="armrests" maxLength={60} autocomplete="off" required />
      </label>
      <label class="field">
        Each shape is a
        <input name="category" placeholder="chair (optional)" autocomplete="off" />
      </label>
    </Dialog>
  );
}

function HelpDialog() {
  return (
    <Dialog title="Shortcuts" onClose={closeDialog}>
      <table>
        <tbody>
          {SHORTCUTS.map(([keys, description]) => (
            <tr key={keys}>
              <th>{keys}</th>
              <td>{description}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </Dialog>
  );
}
