import { OTHER, type Part, UNKNOWN } from "../store/api";
import { addPart, submitEdit } from "../store/edits";
import { listedNames } from "../store/listing";
import { activeLabel, navigateTo, selectedShapeName, view } from "../store/route";
import { parts } from "../store/server";
import { hiddenLabels, isolatedLabel, overlay, selectTool, toggleHidden, toggleIsolated } from "../store/tools";
import { IconButton } from "./controls";
import { openDialog } from "./Dialogs";

export function Sidebar() {
  return (
    <aside class="sidebar">
      <h2>Parts</h2>
      <ul id="parts">
        {parts.value.map((part) => (
          <PartRow key={part.id} part={part} />
        ))}
      </ul>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          const input = event.currentTarget.querySelector("input") as HTMLInputElement;
          if (input.value.trim()) addPart(input.value);
          input.value = "";
          input.blur();
        }}
      >
        <input placeholder="+ New part" aria-label="New part" maxLength={60} autocomplete="off" />
      </form>
      {view.value === "shape" && (
        <ul>
          <li aria-current={activeLabel.value === OTHER}>
            <span class="swatch no-part" />
            <LabelButton label={OTHER} name="No part" />
            <VisibilityButtons label={OTHER} name="the rest" />
          </li>
          <li aria-current={activeLabel.value === UNKNOWN}>
            <span class="swatch eraser" />
            <LabelButton label={UNKNOWN} name="Eraser" />
          </li>
        </ul>
      )}
      <StartLinks />
    </aside>
  );
}

function PartRow({ part }: { part: Part }) {
  return (
    <li aria-current={activeLabel.value === part.id}>
      <input
        type="color"
        class="swatch"
        aria-label={`Colour of ${part.name}`}
        value={part.color}
        onChange={({ currentTarget }) => {
          submitEdit({ route: "recolor-part", body: { part: part.id, color: currentTarget.value } });
          currentTarget.blur();
        }}
      />
      <LabelButton label={part.id} name={part.name} />
      <IconButton icon="edit" title={`Edit ${part.name}`} onClick={() => openDialog({ kind: "part", part })} />
      {view.value === "shape" && <VisibilityButtons label={part.id} name={part.name} />}
    </li>
  );
}

function LabelButton({ label, name }: { label: number; name: string }) {
  return (
    <button type="button" class="name" title={name} onClick={() => navigateTo({ label })}>
      {name}
    </button>
  );
}

function VisibilityButtons({ label, name }: { label: number; name: string }) {
  const isHidden = hiddenLabels.value.has(label);
  return (
    <>
      <IconButton
        icon="isolate"
        title={`Isolate ${name}`}
        shortcut="/"
        isPressed={isolatedLabel.value === label}
        onClick={() => toggleIsolated(label)}
      />
      <IconButton
        icon={isHidden ? "hidden" : "eye"}
        title={`Hide ${name}`}
        shortcut="H"
        isPressed={isHidden}
        onClick={() => toggleHidden(label)}
      />
    </>
  );
}

function StartLinks() {
  const showSegments = () => {
    selectTool("fill");
    overlay.value = "segments";
    navigateTo({ view: "shape", shapeName: selectedShapeName.value ?? listedNames.value[0] ?? null });
  };
  return (
    <section class="start">
      <h2>Start from</h2>
      <button type="button" onClick={() => openDialog({ kind: "prompt" })}>
        A word <small>such as “armrests”</small>
      </button>
      <button type="button" onClick={() => openDialog({ kind: "import" })}>
        Names or fields <small>that the files already have</small>
      </button>
      <button type="button" onClick={showSegments}>
        Automatic segments <small>which you then name</small>
      </button>
    </section>
  );
}
