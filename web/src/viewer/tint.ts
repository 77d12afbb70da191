// Tints the file's own materials by element. Two textures hold a texel for each element.

import { Color, DataTexture, type Material, Points } from "three";

const TEXTURE_WIDTH = 4096;

// The offsets of an element's flags, each of which is 0 or 255.
export const IS_PREDICTED = 0;
export const IS_HIGHLIGHTED = 1;
export const IS_HIDDEN = 2;

const VERTEX_DECLARATIONS = `
  attribute float _element;
  uniform sampler2D elementColors;
  uniform sampler2D elementFlags;
  flat varying vec4 tint;
  flat varying vec4 flags;`;

const VERTEX_CODE = `
  ivec2 texel = ivec2(int(_element) % ${TEXTURE_WIDTH}, int(_element) / ${TEXTURE_WIDTH});
  tint = texelFetch(elementColors, texel, 0);
  tint.rgb = pow(tint.rgb, vec3(2.2));
  flags = texelFetch(elementFlags, texel, 0);
  if (flags[${IS_HIDDEN}] > 0.5) gl_Position = vec4(2.0, 2.0, 2.0, 1.0);`;

const FRAGMENT_DECLARATIONS = `
  uniform float fade;
  uniform float stripePeriod;
  uniform vec3 highlightColor;
  flat varying vec4 tint;
  flat varying vec4 flags;`;

const FRAGMENT_CODE = `
  float brightness = dot(diffuseColor.rgb, vec3(0.3, 0.55, 0.15));
  vec3 color = mix(diffuseColor.rgb, vec3(0.3 + 0.4 * brightness), fade);
  float stripe = smoothstep(0.3, 0.7, abs(2.0 * fract((gl_FragCoord.x - gl_FragCoord.y) / stripePeriod) - 1.0));
  vec3 tintColor = mix(tint.rgb, vec3(1.0), flags[${IS_PREDICTED}] * (0.06 + 0.16 * stripe));
  color = mix(color, tintColor * (0.8 + 0.35 * brightness), tint.a);
  color = mix(color, mix(highlightColor, vec3(1.0), 0.12), 0.85 * flags[${IS_HIGHLIGHTED}]);
  diffuseColor = vec4(color, max(diffuseColor.a, max(tint.a, flags[${IS_HIGHLIGHTED}])));`;

// Points have no normals, so each is shaded as a sphere.
const POINT_CODE = `
  vec2 offset = 2.0 * gl_PointCoord - 1.0;
  if (dot(offset, offset) > 1.0) discard;
  vec3 sphereNormal = vec3(offset, sqrt(1.0 - dot(offset, offset)));
  diffuseColor.rgb *= 0.3 + 0.75 * max(0.0, dot(sphereNormal, vec3(-0.35, -0.55, 0.76)));`;

export class Tint {
  readonly colors: Uint8Array; // sRGB, and the opacity of the tint
  readonly flags: Uint8Array;
  readonly uniforms;
  readonly #uploadedTexels = [new Uint32Array(), new Uint32Array()];

  constructor(elementCount: number) {
    const height = Math.ceil(elementCount / TEXTURE_WIDTH);
    this.colors = new Uint8Array(4 * TEXTURE_WIDTH * height);
    this.flags = new Uint8Array(4 * TEXTURE_WIDTH * height);
    this.uniforms = {
      elementColors: { value: new DataTexture(this.colors, TEXTURE_WIDTH, height) },
      elementFlags: { value: new DataTexture(this.flags, TEXTURE_WIDTH, height) },
      fade: { value: 0 }, // of the file's colors toward gray, so that they are not mistaken for a part's
      stripePeriod: { value: 9 * devicePixelRatio },
      highlightColor: { value: new Color() },
    };
    this.uploadChanges();
  }

  attachTo(material: Material, object: object): void {
    const fragmentCode = FRAGMENT_CODE + (object instanceof Points ? POINT_CODE : "");
    material.onBeforeCompile = (shader) => {
      Object.assign(shader.uniforms, this.uniforms);
      shader.vertexShader = insertCode(shader.vertexShader, VERTEX_DECLARATIONS, "project_vertex", VERTEX_CODE);
      shader.fragmentShader = insertCode(shader.fragmentShader, FRAGMENT_DECLARATIONS, "color_fragment", fragmentCode);
    };
  }

  isHidden(element: number): boolean {
    return this.flags[4 * element + IS_HIDDEN] > 0;
  }

  // Return whether a texel has changed. Most updates of the state change none, and then need no new frame.
  uploadChanges(): boolean {
    const textures = [this.uniforms.elementColors.value, this.uniforms.elementFlags.value];
    const changes = [this.colors, this.flags].map(({ buffer }, index) => {
      const texels = new Uint32Array(buffer);
      const uploaded = this.#uploadedTexels[index];
      if (texels.every((texel, offset) => texel === uploaded[offset])) return false;
      this.#uploadedTexels[index] = texels.slice();
      textures[index].needsUpdate = true;
      return true;
    });
    return changes.includes(true);
  }

  dispose(): void {
    this.uniforms.elementColors.value.dispose();
    this.uniforms.elementFlags.value.dispose();
  }
}

function insertCode(source: string, declarations: string, chunkName: string, code: string): string {
  return `${declarations}\n${source.replace(`#include <${chunkName}>`, `$&${code}`)}`;
}
