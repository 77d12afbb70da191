// Controls that several views share.

import type { Signal } from "@preact/signals";
import type { ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";

const ICON_PATHS = {
  undo: "M8 5 4 9l4 4M4 9h10a5 5 0 0 1 0 10h-3",
  redo: "m16 5 4 4-4 4M20 9H10a5 5 0 0 0 0 10h3",
  fill: "m5 12 7-7 7 7-7 7zM5 12h14M9 3l3 2M21 17v3",
  brush: "M20 4 11 13M11 13c-3-1-5 1-5 3s-1 3-2 4c4 1 9-1 7-7z",
  split: "M9 5H4v14h5M15 5h5v14h-5M12 3v18",
  merge: "M3 12h6M21 12h-6M6 9l3 3-3 3M18 9l-3 3 3 3M12 5v14",
  eye: "M2 12c5-9 15-9 20 0-5 9-15 9-20 0zM12 10a2 2 0 1 0 0 4 2 2 0 0 0 0-4z",
  hidden: "M3 10c5 7 13 7 18 0M6 14l-2 3M12 16v3M18 14l2 3",
  isolate: "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5M10 10h4v4h-4z",
  edit: "m4 20 1-5L16 4l4 4L9 19z",
  home: "m4 11 8-7 8 7v9H4z",
  previous: "m14 6-6 6 6 6",
  next: "m10 6 6 6-6 6",
  turn: "M20 12a8 8 0 1 1-3-6l3 3M20 4v5h-5",
  minus: "M6 12h12",
  plus: "M6 12h12M12 6v12",
  close: "m6 6 12 12M18 6 6 18",
  help: "M9 9a3 3 0 1 1 5 2c-1 1-2 1-2 3M12 18v.1",
};

interface IconButtonProps {
  icon: keyof typeof ICON_PATHS;
  title: string;
  shortcut?: string;
  isPressed?: boolean;
  disabled?: boolean;
  onClick: () => void;
  children?: ComponentChildren;
}

export function IconButton({ icon, title, shortcut, isPressed, disabled, onClick, children }: IconButtonProps) {
  return (
    <button
      type="button"
      class="icon"
      aria-label={title}
      title={shortcut ? `${title} (${shortcut})` : title}
      aria-pressed={isPressed}
      disabled={disabled}
      onClick={onClick}
    >
      <svg viewBox="0 0 24 24" aria-hidden="true">
        <path d={ICON_PATHS[icon]} />
      </svg>
      {children}
    </button>
  );
}

interface ChoiceProps<Value> {
  label: string;
  value: Value;
  options: [value: Value, title: string, isDisabled?: boolean][];
  onChange: (value: Value) => void;
}

export function SegmentedControl<Value>({ label, value, options, onChange }: ChoiceProps<Value>) {
  return (
    <fieldset class="segments" aria-label={label}>
      {options.map(([option, title, isDisabled]) => (
        <button
          type="button"
          key={title}
          aria-pressed={option === value}
          disabled={isDisabled}
          onClick={() => onChange(option)}
        >
          {title}
        </button>
      ))}
    </fieldset>
  );
}

export function Menu<Value extends string>({ label, value, options, onChange }: ChoiceProps<Value>) {
  return (
    <select
      aria-label={label}
      value={value}
      onChange={({ currentTarget }) => {
        currentTarget.blur(); // so that the shortcuts work again
        onChange(currentTarget.value as Value);
      }}
    >
      {options.map(([option, title, isDisabled]) => (
        <option key={option} value={option} disabled={isDisabled}>
          {title}
        </option>
      ))}
    </select>
  );
}

interface SliderProps {
  label: string;
  value: Pick<Signal<number>, "value">;
  min: number;
  max: number;
  step?: number;
  showsValue?: boolean;
}

export function Slider({ label, value, showsValue, ...range }: SliderProps) {
  return (
    <label class="slider">
      {label}
      <input
        type="range"
        aria-label={label}
        {...range}
        value={value.value}
        onInput={({ currentTarget }) => {
          value.value = currentTarget.valueAsNumber;
        }}
        onPointerUp={({ currentTarget }) => currentTarget.blur()}
      />
      {showsValue && <output>{value.value}</output>}
    </label>
  );
}

interface DialogProps {
  title: string;
  action?: string;
  isActionDisabled?: boolean;
  onSubmit?: (form: FormData) => void;
  onClose: () => void;
  children: ComponentChildren;
}

// The action is the form's only submit button, so Enter performs it.
export function Dialog({ title, action, isActionDisabled, onSubmit, onClose, children }: DialogProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog ref={dialog} aria-label={title} onClose={onClose}>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          onSubmit?.(new FormData(event.currentTarget));
          onClose();
        }}
      >
        <h2>{title}</h2>
        {children}
        <footer>
          {action && (
            <button type="submit" class="primary" disabled={isActionDisabled}>
              {action}
            </button>
          )}
          <button type="button" onClick={onClose}>
            {action ? "Cancel" : "Close"}
          </button>
        </footer>
      </form>
    </dialog>
  );
}

// A shortcut is written as in "ctrl+shift+z". "ctrl" stands for Command too.
export function useShortcuts(actions: Record<string, () => void>): void {
  const latestActions = useRef(actions);
  latestActions.current = actions;
  useEffect(() => {
    const handleKey = (event: KeyboardEvent) => {
      const target = event.target as Element;
      const isActivation = event.key === "Enter" && target.matches("button, a");
      if (isActivation || target.matches("input:not([type=checkbox]), select, dialog, dialog *")) return;
      const isLetter = /^\p{L}$/u.test(event.key);
      // Some layouts need AltGr or Shift for a bracket or a digit, so those count only with letters and named keys.
      const isSymbol = event.key.length === 1 && !isLetter;
      const modifiers = [
        (event.metaKey || (event.ctrlKey && !(isSymbol && event.altKey))) && "ctrl",
        event.altKey && !isSymbol && "alt",
        event.shiftKey && !isSymbol && "shift",
      ];
      const key = /^Numpad\d$/.test(event.code) ? event.code : event.key;
      const action = latestActions.current[[...modifiers.filter(Boolean), key.toLowerCase()].join("+")];
      if (!action) return;
      event.preventDefault();
      action();
    };
    addEventListener("keydown", handleKey);
    return () => removeEventListener("keydown", handleKey);
  }, []);
}
