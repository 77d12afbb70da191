import { useSignalEffect } from "@preact/signals";
import { stepHistory } from "../store/edits";
import { navigateTo, view } from "../store/route";
import { isLoaded, parts, shapes } from "../store/server";
import { useShortcuts } from "./controls";
import { Dialogs, openDialog } from "./Dialogs";
import { MapView, SearchView } from "./Explore";
import { Gallery } from "./Gallery";
import { Header } from "./Header";
import { Banners, Toasts } from "./Notices";
import { ShapeView } from "./ShapeView";
import { Sidebar } from "./Sidebar";

const VIEW_COMPONENTS = { gallery: Gallery, shape: ShapeView, search: SearchView, map: MapView };

export function App() {
  const partShortcuts = parts.value.slice(0, 9).map(({ id }, index) => [index + 1, () => navigateTo({ label: id })]);
  useShortcuts({
    "ctrl+z": () => stepHistory("undo"),
    "ctrl+shift+z": () => stepHistory("redo"),
    "ctrl+y": () => stepHistory("redo"),
    "?": () => openDialog({ kind: "help" }),
    ...Object.fromEntries(partShortcuts),
  });
  useSignalEffect(() => {
    document.title = `${shapes.value.directoryName} · shapeparts studio`;
  });
  const View = VIEW_COMPONENTS[view.value];
  return (
    <>
      <Header />
      <Banners />
      {isLoaded.value && (
        <div class="workspace">
          <Sidebar />
          <View />
        </div>
      )}
      <Toasts />
      <Dialogs />
    </>
  );
}
