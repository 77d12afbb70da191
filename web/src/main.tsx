import { render } from "preact";
import { App } from "./components/App";
import { showError } from "./store/notices";
import { followServerState, scanFiles } from "./store/server";
import "./studio.css";

addEventListener("unhandledrejection", (event) => showError(event.reason));
addEventListener("focus", scanFiles);
// A button that kept the focus after a click would take Enter and Space from the shortcuts.
addEventListener("click", (event) => {
  if (event.detail > 0) (event.target as Element).closest<HTMLElement>("button, a")?.blur();
});

render(<App />, document.body);
scanFiles();
followServerState();
