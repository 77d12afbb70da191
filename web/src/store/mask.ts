// A set of a shape's elements, as one bit for each, from the least significant.

export type Mask = Uint8Array;

export function createMask(elementCount: number): Mask {
  return new Uint8Array(Math.ceil(elementCount / 8));
}

export function hasElement(mask: Mask, element: number): boolean {
  return (mask[element >> 3] & (1 << (element & 7))) !== 0;
}

export function addElement(mask: Mask, element: number): void {
  mask[element >> 3] |= 1 << (element & 7);
}

export function fillMasked(values: Int32Array, mask: Mask, value: number): void {
  for (let element = 0; element < values.length; element++) {
    if (hasElement(mask, element)) values[element] = value;
  }
}
