import { useRef } from "preact/hooks";
import type { ShapeKey } from "../store/api";
import { submitEdit, tags } from "../store/edits";
import * as listing from "../store/listing";
import { navigateTo, selectedPart, selectedShapeName } from "../store/route";
import { learning, paintedRevisions, predictions, shapeKeys } from "../store/server";
import { IconButton, Menu, SegmentedControl, useShortcuts } from "./controls";
import { ShapeGrid, Thumbnail } from "./ShapeGrid";

export function Gallery() {
  const columnCount = useRef(1);
  const getCurrentName = () => selectedShapeName.value ?? listing.listedNames.value[0];
  const moveSelection = (offset: number) => {
    const shapeName = listing.getNeighborName(getCurrentName(), offset);
    if (shapeName !== undefined) navigateTo({ shapeName });
  };
  const tagSelection = (has: boolean | null) => {
    // A shape that the filter hides must not be tagged unseen.
    if (!listing.listedNames.value.includes(getCurrentName())) return moveSelection(0);
    setTag(shapeKeys.value.get(getCurrentName()) as ShapeKey, has);
    moveSelection(has === null ? 0 : 1);
  };
  useShortcuts({
    arrowleft: () => moveSelection(-1),
    arrowright: () => moveSelection(1),
    arrowup: () => moveSelection(-columnCount.current),
    arrowdown: () => moveSelection(columnCount.current),
    enter: () => navigateTo({ view: "shape", shapeName: getCurrentName() ?? null }),
    y: () => tagSelection(true),
    n: () => tagSelection(false),
    u: () => tagSelection(null),
    backspace: () => tagSelection(null),
  });
  const currentName = getCurrentName();
  const advice = getAdvice();
  return (
    <main class="column">
      <GalleryBar />
      {advice && <p class="advice">{advice}</p>}
      <ShapeGrid
        id="gallery"
        minCardWidth={168}
        cardHeight={selectedPart.value ? 216 : 184}
        columnCountRef={columnCount}
        renderCard={(shape) => <Card key={shape.name} shape={shape} isCurrent={shape.name === currentName} hasTags />}
      />
    </main>
  );
}

function GalleryBar() {
  const hasModel = learning.value.model !== null;
  const listedCount = listing.listedNames.value.length;
  const partTags = [...((selectedPart.value && tags.value.get(selectedPart.value.id)) ?? [])];
  const hasCount = partTags.filter(([, has]) => has).length;
  const suspectCount = partTags.filter(([name]) => listing.isTagSuspect(name)).length;
  const applyFilter = (name: listing.FilterName) => {
    listing.filterName.value = name;
    selectFirstShape();
  };
  return (
    <div class="bar">
      <Menu
        label="Show"
        value={listing.filterName.value}
        options={Object.entries(listing.FILTERS).map(([name, filter]) => [
          name as listing.FilterName,
          filter.title,
          "needsModel" in filter && !hasModel,
        ])}
        onChange={applyFilter}
      />
      <input
        type="search"
        placeholder="Filter by name"
        aria-label="Filter by name"
        value={listing.nameQuery.value}
        onInput={({ currentTarget }) => {
          listing.nameQuery.value = currentTarget.value;
          selectFirstShape();
        }}
      />
      <IconButton icon="turn" title="Turn the thumbnails" onClick={() => listing.quarterTurns.value++} />
      <span id="counts" class="muted">
        {listedCount.toLocaleString()} {listedCount === 1 ? "shape" : "shapes"}
        {partTags.length > 0 && ` · ${hasCount} has · ${partTags.length - hasCount} lacks`}
      </span>
      {suspectCount > 0 && listing.filterName.value !== "mismatched" && (
        <button type="button" class="warning" onClick={() => applyFilter("mismatched")}>
          Check likely wrong tags ({suspectCount})
        </button>
      )}
      <SuggestionButton />
    </div>
  );
}

export function SuggestionButton() {
  const shapeName = listing.suggestedName.value;
  if (shapeName === undefined) return null;
  return (
    <button
      type="button"
      class="suggestion"
      title="The model is least certain of it"
      onClick={() => openShape(shapeName)}
    >
      Look next at <strong>{shapeName}</strong>
    </button>
  );
}

export function Card({ shape, isCurrent, hasTags }: { shape: ShapeKey; isCurrent: boolean; hasTags?: boolean }) {
  const probability = listing.getProbability(shape.name);
  const warning = predictions.value.get(shape.name)?.warning;
  return (
    <div class="card" aria-current={isCurrent}>
      <Thumbnail shape={shape} onClick={() => openShape(shape.name)} />
      <div class="badges">
        {paintedRevisions.value.has(shape.name) && <span>painted</span>}
        {warning && (
          <span class="warning" title={warning}>
            check
          </span>
        )}
      </div>
      <p class="caption">
        <span>{shape.name}</span>
        {hasTags && probability !== undefined && (
          <span
            class={listing.isTagSuspect(shape.name) ? "warning" : "muted"}
            title={`The probability that it has ${selectedPart.value?.name}`}
          >
            {Math.round(100 * probability)}%
          </span>
        )}
      </p>
      {hasTags && <TagButtons shape={shape} />}
    </div>
  );
}

export function TagButtons({ shape }: { shape: ShapeKey }) {
  const tag = listing.getTag(shape.name);
  if (!selectedPart.value) return null;
  return (
    <SegmentedControl<boolean | undefined>
      label="Tag"
      value={tag}
      options={[
        [true, "Has"],
        [false, "Lacks"],
      ]}
      onChange={(has) => {
        setTag(shape, has === tag ? null : (has as boolean));
        navigateTo({ shapeName: shape.name });
      }}
    />
  );
}

export function setTag(shape: ShapeKey, has: boolean | null): void {
  if (selectedPart.value) submitEdit({ route: "tag", body: { shape, part: selectedPart.value.id, has } });
}

function openShape(shapeName: string): void {
  navigateTo({ view: "shape", shapeName });
}

function selectFirstShape(): void {
  navigateTo({ shapeName: listing.listedNames.value[0] ?? null });
  document.getElementById("gallery")?.scrollTo({ top: 0 });
}

function getAdvice(): string | null {
  const part = selectedPart.value;
  const { model, source, isFitting } = learning.value;
  if (!listing.listedNames.value.length) return "No shape matches.";
  if (!part) return "Open a shape and click a part of it. The studio then finds that part on all the others.";
  if (source === "live" && model?.isFromTags && model.partIds.includes(part.id)) {
    return `Tags show only roughly where “${part.name}” is. For its outline, click it on one shape, or press Train.`;
  }
  if (model?.partIds.includes(part.id) || isFitting) return null;
  if (source === "trained") return `The trained model does not know “${part.name}”. Switch to Live, or train again.`;
  if (tags.value.get(part.id)?.size) return `Tag more shapes that have “${part.name}”, and some that lack it.`;
  return `Open a shape and click its “${part.name}”. Or tag which shapes have one, with Y and N.`;
}
