// The controls around the 3D view.

import { type ShapeKey, UNKNOWN } from "../store/api";
import { submitEdit } from "../store/edits";
import { getProbability } from "../store/listing";
import { addElement, createMask } from "../store/mask";
import { activeLabel, navigateTo, selectedPart } from "../store/route";
import { learning, modelId, predictions } from "../store/server";
import * as tools from "../store/tools";
import type { OpenShape } from "../viewer/open-shape";
import { IconButton, Menu, SegmentedControl, Slider } from "./controls";
import { TagButtons } from "./Gallery";

const MAX_SEGMENT_COUNT = 64;

interface ShapeProps {
  shape: OpenShape | null;
}

export function ToolPalette({ onResetCamera }: { onResetCamera: () => void }) {
  const renderButton = (name: tools.Tool, title: string, shortcut?: string) => (
    <IconButton
      icon={name}
      title={title}
      shortcut={shortcut}
      isPressed={tools.tool.value === name}
      disabled={!shortcut && !modelId.value}
      onClick={() => tools.selectTool(name)}
    >
      <span>{title.split(" ")[0]}</span>
    </IconButton>
  );
  return (
    <div class="palette">
      {renderButton("fill", "Fill", "F")}
      {renderButton("brush", "Brush", "B")}
      {renderButton("split", "Split an instance")}
      {renderButton("merge", "Merge instances")}
      <hr />
      <IconButton icon="home" title="Reset the view" shortcut="Home" onClick={onResetCamera}>
        <span>Reset</span>
      </IconButton>
    </div>
  );
}

export function ToolOptions({ shape }: ShapeProps) {
  const tool = tools.tool.value;
  return (
    <div class="bar">
      {tool === "brush" && (
        <Slider label="Size" value={tools.brushRadius} min={tools.MIN_BRUSH_RADIUS} max={tools.MAX_BRUSH_RADIUS} />
      )}
      {(tool === "fill" || tool === "split") && <FillOptions shape={shape} />}
      {tool === "merge" && <span class="muted">The joined instance takes the part of the first.</span>}
      <span class="spacer" />
      <button type="button" disabled={!modelId.value} onClick={() => navigateTo({ view: "search" })}>
        Find similar
      </button>
    </div>
  );
}

export function ViewOptions() {
  const tool = tools.tool.value;
  const hasModel = modelId.value !== null;
  return (
    <div class="palette view-options">
      <Slider label="Explode" value={tools.explosion} min={0} max={1.5} step={0.05} />
      <Menu<tools.Overlay>
        label="Overlay"
        value={tools.overlay.value}
        options={[
          ["parts", "Show parts"],
          ["uncertainty", "Show uncertainty", !hasModel],
          ["segments", "Show segments"],
          ["instances", "Show instances", !hasModel],
          ["materials", "Show materials"],
        ]}
        onChange={(overlay) => {
          if (tool === "split" || tool === "merge") tools.selectTool("fill");
          tools.overlay.value = overlay;
        }}
      />
    </div>
  );
}

function FillOptions({ shape }: ShapeProps) {
  const tree = shape?.tree.data.value;
  const level = tools.fillLevel.value;
  const showsSegments = tools.overlay.value === "segments";
  const hasLevels = showsSegments || tools.fillMode.value === "part" || tools.fillMode.value === "region";
  const segmentCount = {
    get value() {
      return shape?.segmentCount.value ?? 1;
    },
    set value(count) {
      if (shape) shape.chosenSegmentCount.value = count;
    },
  };
  return (
    <>
      {showsSegments ? (
        <Slider
          label="Segments"
          value={segmentCount}
          min={1}
          max={Math.min(MAX_SEGMENT_COUNT, tree?.leafCount ?? 1)}
          showsValue
        />
      ) : (
        <SegmentedControl<tools.FillMode>
          label="What a click fills"
          value={tools.fillMode.value}
          options={[
            ["part", "Auto"],
            ["region", "Region"],
            ["cavity", "Cavity"],
            ["component", "Component"],
            ["material", "Material"],
          ]}
          onChange={(mode) => {
            tools.fillMode.value = mode;
            tools.fillLevel.value = 0;
          }}
        />
      )}
      <span class="stepper">
        <IconButton
          icon="minus"
          title="Shrink"
          shortcut="["
          disabled={!hasLevels}
          onClick={() => tools.resizeSelection(-1)}
        />
        <output>{level === 0 ? "Size" : `Size ${level > 0 ? "+" : "−"}${Math.abs(level)}`}</output>
        <IconButton
          icon="plus"
          title="Grow"
          shortcut="]"
          disabled={!hasLevels}
          onClick={() => tools.resizeSelection(1)}
        />
      </span>
      {tools.tool.value === "fill" && (
        <label title="Also fill the mirrored and repeated copies">
          <input
            type="checkbox"
            checked={tools.withRepeats.value}
            onChange={({ currentTarget }) => {
              tools.withRepeats.value = currentTarget.checked;
            }}
          />
          Repeats
        </label>
      )}
    </>
  );
}

export function Hints({ shape }: ShapeProps) {
  if (!shape) return null;
  const error = [shape.savedLabels, shape.tree, shape.prediction, shape.groups].find(({ error }) => error.value)?.error
    .value;
  const warning = error ?? predictions.value.get(shape.key.name)?.warning;
  return (
    <div class="hints">
      {warning && <p class="warning">{warning}</p>}
      <p id="hint" aria-busy={shape.prediction.isLoading.value || shape.groups.isLoading.value}>
        {getHint(shape)}
      </p>
    </div>
  );
}

export function ShapeActions({ shapeKey, shape }: ShapeProps & { shapeKey: ShapeKey }) {
  const label = activeLabel.value;
  const probability = getProbability(shapeKey.name);
  const hasModel = modelId.value !== null;
  const fillRest = () => {
    if (!shape || label === null) return;
    const mask = createMask(shape.model.elementCount);
    shape.userLabels.value.forEach((value, element) => {
      if (value === UNKNOWN && !shape.model.tint.isHidden(element)) addElement(mask, element);
    });
    submitEdit({ route: "paint", body: { shape: shapeKey, label }, mask });
  };
  return (
    <div class="bar actions">
      <button
        type="button"
        title="Paint everything that you have not painted yet"
        disabled={!shape?.savedLabels.data.value || label === null || label === UNKNOWN}
        onClick={fillRest}
      >
        Fill the rest
      </button>
      <button
        type="button"
        title="Keep the model's answer wherever you have not painted"
        disabled={!hasModel}
        onClick={() => submitEdit({ route: "accept", body: { shape: shapeKey, threshold: tools.threshold.value } })}
      >
        Accept the rest
      </button>
      {hasModel && <Slider label="Threshold" value={tools.threshold} min={0.05} max={0.95} step={0.05} showsValue />}
      <span class="spacer" />
      {probability !== undefined && (
        <span class="muted" title={`The probability that it has ${selectedPart.value?.name}`}>
          {Math.round(100 * probability)}%
        </span>
      )}
      <TagButtons shape={shapeKey} />
    </div>
  );
}

function getHint(shape: OpenShape): string {
  const tool = tools.tool.value;
  const overlay = tools.overlay.value;
  if (tool === "merge") return "Click two instances to join them.";
  if (shape.tree.isLoading.value) return "Finding this shape's regions… The brush works meanwhile.";
  if (tool === "split") return "Click the piece that is to be an instance of its own. [ and ] resize it.";
  if (activeLabel.value === null) return "Click a part of the shape, and name it. Drag to orbit.";
  if (overlay === "segments") return "Click a segment to give it the selected part. Ctrl-click to name a new one.";
  if (overlay === "uncertainty") return "Pink is where the model is unsure. Paint there first.";
  if (overlay === "instances") return "Each instance has a colour of its own.";
  if (learning.value.source === "trained") return "The trained model does not follow your edits. Live does.";
  if (shape.prediction.data.value) return "Solid colours are yours, and striped ones are the model's.";
  return tool === "brush"
    ? "Drag over the shape to paint, or beside it to orbit."
    : "Click to fill. [ and ] resize the selection.";
}
