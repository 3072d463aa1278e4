// What the deformable-attention kernels share.
#pragma once

#include "../common/cuda.cuh"

namespace daod {

constexpr int kMaxLevels = 32;
constexpr float kNowhere = -2;  // a coordinate whose four corners all lie outside the map

struct Level {
  int height, width, start;
};

// Passed by value, so that a launch copies nothing and can be captured in a CUDA graph.
struct Sizes {
  int batch, cells, heads, channels, queries, levels, points;
  Level level[kMaxLevels];
};

// A sampling point in cells. NaN and far-away points become weightless and go nowhere.
struct Point {
  float x = kNowhere, y = kNowhere, weight = 0;
};

__device__ __forceinline__ Point read_point(const float2* locations, const float* weights, int64_t sample,
                                            const Level& level) {
  const float2 location = locations[sample];
  const float x = location.x * level.width - 0.5f, y = location.y * level.height - 0.5f;
  const float weight = weights[sample];
  const bool near = x >= -1 && x < level.width && y >= -1 && y < level.height;
  return near ? Point{x, y, weight} : Point{};
}

// The four cells around a point. Corner k is k / 2 rows down and k % 2 columns right.
struct Corners {
  int x, y;
  float right, down;

  __device__ __forceinline__ Corners(float at_x, float at_y) {
    const float left = floorf(at_x), top = floorf(at_y);
    x = int(left), y = int(top), right = at_x - left, down = at_y - top;
  }
  __device__ __forceinline__ float share(int k) const {
    return (k / 2 ? down : 1 - down) * (k % 2 ? right : 1 - right);
  }
};

__device__ __forceinline__ bool on_map(const Level& level, int x, int y) {
  return unsigned(x) < unsigned(level.width) && unsigned(y) < unsigned(level.height);
}

}  // namespace daod
