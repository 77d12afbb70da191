// A shape in three.js, fitted to the unit sphere. Each vertex has its element's index, so triangle order is irrelevant.

import {
  Box3,
  type BufferAttribute,
  DoubleSide,
  Group,
  Matrix3,
  Matrix4,
  Mesh,
  type MeshStandardMaterial,
  Points,
  type PointsMaterial,
  type Ray,
  Texture,
  Vector3,
} from "three";
import { GLTFLoader } from "three/addons/loaders/GLTFLoader.js";
import { MeshBVH } from "three-mesh-bvh";
import { fetchBinary, type ShapeKey } from "../store/api";
import { addElement, type Mask } from "../store/mask";
import { Tint } from "./tint";

const PLAIN_COLOR = 0xb9bec8;
const MAX_METALNESS = 0.2; // without an environment to reflect, a metal is black
const SPACING_SAMPLE_COUNT = 33;
const POINT_DIAMETER = 3; // in units of the spacing
const MIN_POINT_DIAMETER = 0.006;

interface SceneMetadata {
  elementCount: number;
  viewMatrix: number[];
  azimuth: number;
}

export interface Hit {
  element: number;
  point: Vector3;
}

// The triangles or points of one material.
interface Primitive {
  object: Mesh | Points;
  positions: Float32Array;
  restPositions: Float32Array; // before any explosion
  elements: Float32Array;
  bvh?: MeshBVH;
}

export async function loadShapeModel(shape: ShapeKey): Promise<ShapeModel> {
  const { buffer, metadata } = await fetchBinary<SceneMetadata>("scene", { shape });
  const { scene } = await new GLTFLoader().parseAsync(buffer, "");
  const objects: (Mesh | Points)[] = [];
  scene.traverse((object) => {
    if (object instanceof Mesh || object instanceof Points) objects.push(object);
  });
  return new ShapeModel(objects, metadata);
}

export class ShapeModel {
  readonly root = new Group();
  readonly tint: Tint;
  readonly elementCount: number;
  readonly azimuth: number; // of the thumbnails' view, in radians
  readonly #primitives: Primitive[];
  #pointRadius = 0;
  #isExploded = false;

  constructor(objects: (Mesh | Points)[], { elementCount, viewMatrix, azimuth }: SceneMetadata) {
    this.elementCount = elementCount;
    this.azimuth = (azimuth * Math.PI) / 180;
    this.tint = new Tint(elementCount);
    const rotation = new Matrix4().setFromMatrix3(new Matrix3().fromArray(viewMatrix));
    normalizeGeometry(objects, new Matrix4().makeRotationY(this.azimuth).multiply(rotation));
    this.#primitives = objects.map((object) => this.#addPrimitive(object));
  }

  // Return the nearest visible element on `ray`.
  pickElement(ray: Ray): Hit | null {
    const hits = this.#primitives.flatMap((primitive) =>
      primitive.object instanceof Points ? this.#intersectPoints(primitive, ray) : intersectTriangles(primitive, ray),
    );
    const getDistance = (hit: Hit) => hit.point.distanceToSquared(ray.origin);
    const visibleHits = hits.filter((hit) => !this.tint.isHidden(hit.element));
    return visibleHits.sort((first, second) => getDistance(first) - getDistance(second))[0] ?? null;
  }

  // Add to `mask` the visible elements that have a triangle's center, or a point, within the ball.
  selectBall(center: Vector3, radius: number, mask: Mask): void {
    for (const { object, positions, elements } of this.#primitives) {
      const cornerCount = object instanceof Points ? 1 : 3;
      for (let vertex = 0; vertex < elements.length; vertex += cornerCount) {
        let squaredDistance = 0;
        for (let axis = 0; axis < 3; axis++) {
          let sum = 0;
          for (let corner = 0; corner < cornerCount; corner++) sum += positions[3 * (vertex + corner) + axis];
          squaredDistance += (sum / cornerCount - center.getComponent(axis)) ** 2;
        }
        if (squaredDistance < radius ** 2 && !this.tint.isHidden(elements[vertex])) addElement(mask, elements[vertex]);
      }
    }
  }

  // Move each group of elements away from the center, by `amount` times its distance. The group -1 stays.
  // Return whether anything has moved.
  explodeGroups(groups: Int32Array | null, amount: number): boolean {
    const isExploded = groups !== null && amount > 0;
    if (!isExploded && !this.#isExploded) return false;
    this.#isExploded = isExploded;
    const centers = isExploded ? this.#computeGroupCenters(groups) : new Map<number, Vector3>();
    for (const primitive of this.#primitives) {
      const { object, positions, restPositions, elements } = primitive;
      positions.set(restPositions);
      for (let vertex = 0; isExploded && vertex < elements.length; vertex++) {
        const center = centers.get(groups[elements[vertex]]);
        for (let axis = 0; center && axis < 3; axis++)
          positions[3 * vertex + axis] += amount * center.getComponent(axis);
      }
      for (let index = 0; isExploded && index < positions.length; index++) positions[index] /= 1 + amount / 2; // to stay in view
      object.geometry.attributes.position.needsUpdate = true;
      primitive.bvh = undefined;
    }
    return true;
  }

  dispose(): void {
    this.tint.dispose();
    for (const { object } of this.#primitives) {
      const material = object.material as MeshStandardMaterial;
      for (const value of Object.values(material)) if (value instanceof Texture) value.dispose();
      material.dispose();
      object.geometry.dispose();
    }
  }

  #addPrimitive(object: Mesh | Points): Primitive {
    const { geometry } = object;
    const positions = geometry.attributes.position.array as Float32Array;
    const material = object.material as MeshStandardMaterial & PointsMaterial;
    geometry.setIndex(null); // the vertices are in the order of their triangles
    object.position.setScalar(0);
    object.frustumCulled = false;
    if (material.color.getHex() === 0xffffff && !material.map && !material.vertexColors) {
      material.color.setHex(PLAIN_COLOR);
    }
    if (object instanceof Points) {
      this.#pointRadius = Math.max(MIN_POINT_DIAMETER, POINT_DIAMETER * estimateSpacing(positions)) / 2;
      // three.js sizes a point as if the field of view were 90 degrees.
      Object.assign(material, { size: 7 * this.#pointRadius, sizeAttenuation: true });
    } else {
      Object.assign(material, { side: DoubleSide, metalness: Math.min(material.metalness ?? 0, MAX_METALNESS) });
    }
    this.tint.attachTo(material, object);
    this.root.add(object);
    const elements = geometry.attributes._element.array as Float32Array;
    return { object, positions, restPositions: positions.slice(), elements };
  }

  #intersectPoints({ positions, elements }: Primitive, ray: Ray): Hit[] {
    const hits = [];
    const point = new Vector3();
    for (let vertex = 0; vertex < elements.length; vertex++) {
      // The margin lets a click hit a sparse cloud between its points.
      if (ray.distanceSqToPoint(point.fromArray(positions, 3 * vertex)) < (1.5 * this.#pointRadius) ** 2) {
        hits.push({ element: elements[vertex], point: point.clone() });
      }
    }
    return hits;
  }

  #computeGroupCenters(groups: Int32Array): Map<number, Vector3> {
    const boxes = new Map<number, Box3>();
    const point = new Vector3();
    for (const { restPositions, elements } of this.#primitives) {
      for (let vertex = 0; vertex < elements.length; vertex++) {
        const group = groups[elements[vertex]];
        if (group < 0) continue;
        if (!boxes.has(group)) boxes.set(group, new Box3());
        boxes.get(group)?.expandByPoint(point.fromArray(restPositions, 3 * vertex));
      }
    }
    return new Map([...boxes].map(([group, box]) => [group, box.getCenter(new Vector3())]));
  }
}

function intersectTriangles(primitive: Primitive, ray: Ray): Hit[] {
  // An indirect BVH leaves the geometry's order, on which `selectBall` relies.
  primitive.bvh ??= new MeshBVH(primitive.object.geometry, { indirect: true });
  const intersections = primitive.bvh.raycast(ray, DoubleSide);
  return intersections.map(({ face, point }) => ({ element: primitive.elements[face?.a ?? 0], point }));
}

// Rotate the objects, whose bounding box is centered, and scale them into the unit sphere.
function normalizeGeometry(objects: (Mesh | Points)[], rotation: Matrix4): void {
  const point = new Vector3();
  let squaredRadius = 0;
  for (const { geometry } of objects) {
    const positions = geometry.attributes.position as BufferAttribute;
    for (let vertex = 0; vertex < positions.count; vertex++) {
      squaredRadius = Math.max(squaredRadius, point.fromBufferAttribute(positions, vertex).lengthSq());
    }
  }
  const transform = rotation.clone().scale(point.setScalar(squaredRadius ** -0.5));
  for (const { geometry } of objects) geometry.applyMatrix4(transform);
}

// Return the median distance from a few of the points to their nearest neighbors.
function estimateSpacing(positions: Float32Array): number {
  const pointCount = positions.length / 3;
  const sample = new Vector3();
  const point = new Vector3();
  const distances = Array.from({ length: SPACING_SAMPLE_COUNT }, (_, index) => {
    sample.fromArray(positions, 3 * Math.floor((index * pointCount) / SPACING_SAMPLE_COUNT));
    let minimum = 1;
    for (let vertex = 0; vertex < pointCount; vertex++) {
      minimum = Math.min(minimum, point.fromArray(positions, 3 * vertex).distanceToSquared(sample) || 1);
    }
    return Math.sqrt(minimum);
  });
  return distances.sort((first, second) => first - second)[SPACING_SAMPLE_COUNT >> 1];
}
