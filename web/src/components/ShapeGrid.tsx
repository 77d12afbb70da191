// A grid of shapes in which only the visible rows exist, and the thumbnail that its cards show.

import type { ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { fetchJson, type ShapeKey } from "../store/api";
import { listedNames } from "../store/listing";
import { selectedShapeName } from "../store/route";
import { shapeKeys } from "../store/server";
import { getTileUrl, requestTile } from "../store/tiles";

const GAP = 10; // pixels, as in studio.css
const VISIBILITY_DELAY_MS = 80;

interface ShapeGridProps {
  id: string;
  minCardWidth: number;
  cardHeight: number;
  renderCard: (shape: ShapeKey) => ComponentChildren;
  columnCountRef?: { current: number };
}

export function ShapeGrid({ id, minCardWidth, cardHeight, renderCard, columnCountRef }: ShapeGridProps) {
  const scroller = useRef<HTMLDivElement>(null);
  const [size, setSize] = useState({ width: 0, height: 0 });
  const [scrollTop, setScrollTop] = useState(Number(sessionStorage.getItem(id)));
  const names = listedNames.value;
  const selectedName = selectedShapeName.value;
  const rowHeight = cardHeight + GAP;
  const columnCount = Math.max(1, Math.floor((size.width - GAP) / (minCardWidth + GAP)));
  const firstRow = Math.max(0, Math.floor(scrollTop / rowHeight) - 1);
  const endRow = Math.ceil((scrollTop + size.height) / rowHeight) + 1;
  const visibleNames = size.width ? names.slice(firstRow * columnCount, endRow * columnCount) : [];
  if (columnCountRef) columnCountRef.current = columnCount;

  useLayoutEffect(() => {
    const element = scroller.current as HTMLDivElement;
    const observer = new ResizeObserver(() => setSize({ width: element.clientWidth, height: element.clientHeight }));
    observer.observe(element);
    return () => observer.disconnect();
  }, []);

  const isMeasured = size.width > 0;
  useLayoutEffect(() => {
    if (isMeasured) scroller.current?.scrollTo({ top: Number(sessionStorage.getItem(id)) });
  }, [isMeasured]);

  // Only a new selection scrolls the grid, so that it is where it was left after a visit to a shape.
  useLayoutEffect(() => {
    const element = scroller.current as HTMLDivElement;
    const position = selectedName === null ? -1 : names.indexOf(selectedName);
    if (!isMeasured || position < 0 || sessionStorage.getItem(`${id}-selection`) === selectedName) return;
    sessionStorage.setItem(`${id}-selection`, selectedName as string);
    const top = Math.floor(position / columnCount) * rowHeight;
    element.scrollTop = Math.min(top, Math.max(element.scrollTop, top + rowHeight + GAP - size.height));
  }, [isMeasured, selectedName]);

  const priorityNames = JSON.stringify([...new Set([selectedName ?? [], visibleNames].flat())]);
  useEffect(() => {
    const reportNames = () => fetchJson("visible", { names: JSON.parse(priorityNames) }).catch(() => {});
    const timer = setTimeout(reportNames, VISIBILITY_DELAY_MS);
    return () => clearTimeout(timer);
  }, [priorityNames]);

  return (
    <div
      id={id}
      class="scroller"
      ref={scroller}
      onScroll={({ currentTarget }) => {
        sessionStorage.setItem(id, String(currentTarget.scrollTop));
        setScrollTop(currentTarget.scrollTop);
      }}
    >
      <div
        class="cards"
        style={{
          gridTemplateColumns: `repeat(${columnCount}, minmax(0, 1fr))`,
          gridAutoRows: `${cardHeight}px`,
          paddingTop: `${firstRow * rowHeight + GAP}px`,
          height: `${Math.ceil(names.length / columnCount) * rowHeight + GAP}px`,
        }}
      >
        {visibleNames.map((name) => renderCard(shapeKeys.value.get(name) as ShapeKey))}
      </div>
    </div>
  );
}

interface ThumbnailProps {
  shape: ShapeKey;
  partId?: number;
  onClick: () => void;
}

// The previous image stays until the next has loaded.
export function Thumbnail({ shape, partId, onClick }: ThumbnailProps) {
  const url = getTileUrl(shape, partId);
  const [loadedUrl, setLoadedUrl] = useState<string | null>();
  useEffect(() => requestTile(url, (isLoaded) => setLoadedUrl(isLoaded ? url : null)), [url]);
  return (
    <button type="button" class="thumbnail" title={shape.name} aria-busy={loadedUrl === undefined} onClick={onClick}>
      {loadedUrl && <img src={loadedUrl} alt={shape.name} draggable={false} />}
      {loadedUrl === null && "Cannot be read"}
    </button>
  );
}
