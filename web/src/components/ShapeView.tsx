import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { OTHER, type ShapeKey, UNKNOWN } from "../store/api";
import { getNeighborName } from "../store/listing";
import { activeLabel, navigateTo, selectedShapeName } from "../store/route";
import { shapeKeys } from "../store/server";
import * as tools from "../store/tools";
import { OpenShape } from "../viewer/open-shape";
import { PointerTools, pointerPosition } from "../viewer/pointer-tools";
import { loadShapeModel } from "../viewer/shape-model";
import { Viewport } from "../viewer/viewport";
import { IconButton, useShortcuts } from "./controls";
import { Card, SuggestionButton, setTag } from "./Gallery";
import { ShapeGrid } from "./ShapeGrid";
import { Hints, ShapeActions, ToolOptions, ToolPalette, ViewOptions } from "./Toolbars";

export function ShapeView() {
  const name = selectedShapeName.value;
  const shape = name === null ? undefined : shapeKeys.value.get(name);
  const [previousName, nextName] = [-1, 1].map((offset) => getNeighborName(name, offset));
  const openNeighbor = (offset: number) => {
    const shapeName = getNeighborName(selectedShapeName.value, offset);
    if (shapeName !== undefined) navigateTo({ shapeName });
  };
  useShortcuts({
    arrowleft: () => openNeighbor(-1),
    arrowright: () => openNeighbor(1),
    escape: () => navigateTo({ view: "gallery" }),
  });
  return (
    <>
      {shape ? <Stage shape={shape} /> : <main class="placeholder">That shape is not in the directory.</main>}
      <aside class="filmstrip column">
        <div class="bar">
          <IconButton
            icon="previous"
            title="Previous"
            shortcut="←"
            disabled={!previousName}
            onClick={() => openNeighbor(-1)}
          />
          <h2 id="shape-name">{name}</h2>
          <IconButton icon="next" title="Next" shortcut="→" disabled={!nextName} onClick={() => openNeighbor(1)} />
        </div>
        <ShapeGrid
          id="filmstrip"
          minCardWidth={104}
          cardHeight={118}
          renderCard={(shape) => <Card key={shape.name} shape={shape} isCurrent={shape.name === name} />}
        />
        <SuggestionButton />
      </aside>
    </>
  );
}

function Stage({ shape }: { shape: ShapeKey }) {
  const canvas = useRef<HTMLCanvasElement>(null);
  const [viewport, setViewport] = useState<Viewport | null>(null);
  const [openShape, setOpenShape] = useState<OpenShape | null>(null);
  const [error, setError] = useState("");

  useEffect(() => {
    try {
      const viewport = new Viewport(canvas.current as HTMLCanvasElement);
      setViewport(viewport);
      return () => viewport.dispose();
    } catch {
      setError("The 3D view needs WebGL 2, which this browser does not provide. Tagging works without it.");
    }
  }, []);

  useLayoutEffect(() => {
    if (!viewport) return;
    const controller = new AbortController();
    const { signal } = controller;
    setError("");
    loadShapeModel(shape).then(
      (model) => {
        if (signal.aborted) return model.dispose();
        const openShape = new OpenShape(shape, model, viewport);
        const pointerTools = new PointerTools(openShape, viewport);
        signal.onabort = () => {
          pointerTools.dispose();
          openShape.dispose();
        };
        viewport.showModel(model);
        setOpenShape(openShape);
      },
      (error) => signal.aborted || setError(error.message),
    );
    return () => {
      controller.abort();
      viewport.showModel(null);
      setOpenShape(null);
    };
  }, [viewport, shape.name, shape.signature]);

  const applyToLabel = (action: (label: number) => void) => () => {
    if (activeLabel.value !== null && activeLabel.value !== UNKNOWN) action(activeLabel.value);
  };
  useShortcuts({
    f: () => tools.selectTool("fill"),
    b: () => tools.selectTool("brush"),
    "[": () => tools.resizeSelection(-1),
    "]": () => tools.resizeSelection(1),
    0: () => navigateTo({ label: OTHER }),
    e: () => navigateTo({ label: UNKNOWN }),
    y: () => setTag(shape, true),
    n: () => setTag(shape, false),
    u: () => setTag(shape, null),
    h: applyToLabel(tools.toggleHidden),
    "/": applyToLabel(tools.toggleIsolated),
    "alt+h": tools.revealAll,
    home: () => viewport?.resetCamera(),
    numpad1: () => viewport?.resetCamera(0, 0),
    numpad3: () => viewport?.resetCamera(Math.PI / 2, 0),
    numpad7: () => viewport?.resetCamera(0, Math.PI / 2),
  });

  return (
    <main class="column">
      <ToolOptions shape={openShape} />
      <div id="stage" class={tools.tool.value} aria-busy={!error && !openShape?.tree.data.value}>
        <canvas ref={canvas} />
        <BrushCursor />
        <ToolPalette onResetCamera={() => viewport?.resetCamera()} />
        <ViewOptions />
        <Hints shape={openShape} />
        {!openShape && <p class="placeholder">{error || "Opening…"}</p>}
      </div>
      <ShapeActions shapeKey={shape} shape={openShape} />
    </main>
  );
}

function BrushCursor() {
  if (tools.tool.value !== "brush" || !pointerPosition.value) return null;
  const { x, y } = pointerPosition.value;
  return (
    <div class="brush-cursor" style={{ left: `${x}px`, top: `${y}px`, width: `${2 * tools.brushRadius.value}px` }} />
  );
}
