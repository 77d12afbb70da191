// The canvas and its camera. It renders only when something has changed.

import {
  DirectionalLight,
  HemisphereLight,
  MOUSE,
  PerspectiveCamera,
  Raycaster,
  Scene,
  Vector2,
  type Vector3,
  WebGLRenderer,
} from "three";
import { OrbitControls } from "three/addons/controls/OrbitControls.js";
import type { Hit, ShapeModel } from "./shape-model";

const FIELD_OF_VIEW = 30; // degrees
const TANGENT = Math.tan((FIELD_OF_VIEW * Math.PI) / 360);
const DEFAULT_ELEVATION = (22 * Math.PI) / 180;
const MARGIN = 1.08;

// A position on the canvas, in pixels from its top left.
export interface Pointer {
  x: number;
  y: number;
}

export class Viewport {
  readonly canvas: HTMLCanvasElement;
  readonly controls: OrbitControls;
  readonly #renderer: WebGLRenderer;
  readonly #scene = new Scene();
  readonly #camera = new PerspectiveCamera(FIELD_OF_VIEW, 1, 0.01, 100);
  readonly #resizeObserver = new ResizeObserver(() => this.#resizeCanvas());
  #model: ShapeModel | null = null;
  #frameRequest = 0;

  constructor(canvas: HTMLCanvasElement) {
    this.canvas = canvas;
    this.#renderer = new WebGLRenderer({ canvas, antialias: true, alpha: true });
    const keyLight = new DirectionalLight(0xffffff, 2.1);
    keyLight.position.set(-0.7, 0.8, 0.9);
    const fillLight = new DirectionalLight(0xffffff, 0.6);
    fillLight.position.set(1, -0.2, 0.4);
    this.#camera.add(keyLight, keyLight.target, fillLight, fillLight.target);
    this.#scene.add(this.#camera, new HemisphereLight(0xffffff, 0x9a9eab, 1.45));
    this.controls = new OrbitControls(this.#camera, canvas);
    // As in Blender, the middle button orbits, and pans with Shift.
    this.controls.mouseButtons = { LEFT: MOUSE.ROTATE, MIDDLE: MOUSE.ROTATE, RIGHT: MOUSE.PAN };
    Object.assign(this.controls, { zoomToCursor: true, minDistance: 0.05, maxDistance: 30 });
    this.controls.addEventListener("change", () => this.requestRender());
    this.#resizeObserver.observe(canvas);
  }

  showModel(model: ShapeModel | null): void {
    if (this.#model) this.#scene.remove(this.#model.root);
    this.#model = model;
    if (model) this.#scene.add(model.root);
    this.resetCamera();
  }

  resetCamera(azimuth = this.#model?.azimuth ?? 0, elevation = DEFAULT_ELEVATION): void {
    const aspect = this.canvas.clientWidth / this.canvas.clientHeight || 1;
    const distance = MARGIN / (TANGENT * Math.min(1, aspect));
    this.controls.target.setScalar(0);
    this.#camera.position.setFromSphericalCoords(distance, Math.PI / 2 - elevation, azimuth);
    this.controls.update();
    this.requestRender();
  }

  requestRender(): void {
    this.#frameRequest ||= requestAnimationFrame(() => {
      this.#frameRequest = 0;
      this.#renderer.render(this.#scene, this.#camera);
    });
  }

  pickElement({ x, y }: Pointer): Hit | null {
    const raycaster = new Raycaster();
    const { clientWidth, clientHeight } = this.canvas;
    this.#camera.updateMatrixWorld();
    raycaster.setFromCamera(new Vector2((2 * x) / clientWidth - 1, 1 - (2 * y) / clientHeight), this.#camera);
    return this.#model?.pickElement(raycaster.ray) ?? null;
  }

  // Return the length that one pixel covers at `point`.
  getPixelSize(point: Vector3): number {
    return (2 * TANGENT * point.distanceTo(this.#camera.position)) / this.canvas.clientHeight;
  }

  dispose(): void {
    cancelAnimationFrame(this.#frameRequest);
    this.#frameRequest = -1; // so that no other frame is requested
    this.#resizeObserver.disconnect();
    this.controls.dispose();
    this.#renderer.dispose();
    this.#renderer.forceContextLoss(); // a page may have only a few contexts
  }

  #resizeCanvas(): void {
    const { clientWidth, clientHeight } = this.canvas;
    this.#renderer.setPixelRatio(Math.min(2, devicePixelRatio));
    this.#renderer.setSize(clientWidth, clientHeight, false);
    this.#camera.aspect = clientWidth / clientHeight;
    this.#camera.updateProjectionMatrix();
    this.requestRender();
  }
}
