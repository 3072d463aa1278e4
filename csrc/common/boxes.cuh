// Boxes are float4: x0, y0, x1, y1.
#pragma once

#include "cuda.cuh"

namespace daod {

// Products are rounded on their own, as PyTorch rounds them, so that ties between boxes stay ties.
__device__ __forceinline__ float area(float4 box) { return __fmul_rn(box.z - box.x, box.w - box.y); }

__device__ __forceinline__ float iou(float4 a, float4 b) {
  const float width = fminf(a.z, b.z) - fmaxf(a.x, b.x), height = fminf(a.w, b.w) - fmaxf(a.y, b.y);
  if (!(width > 0 && height > 0)) return 0;
  const float overlap = __fmul_rn(width, height);
  return overlap / (area(a) + area(b) - overlap);
}

}  // namespace daod
