// The forward pass, and the gradients of locations and weights. Both only read the values.
//
// A group of `lanes` threads serves one head of one query, N channels per thread. Neighbouring groups
// serve neighbouring queries of the same head, whose samples share cache lines. Each lane fetches one
// point and passes it round, so no point is loaded twice.
#pragma once

#include "common.cuh"

namespace daod {

constexpr int kGatherThreads = 256;

__device__ __forceinline__ float group_sum(float value, int lanes) {
  for (int step = lanes / 2; step; step /= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

// With `gradient`, `output` holds the output's gradient and is only read.
template <typename T, int N, bool gradient>
__global__ void __launch_bounds__(kGatherThreads)
    gather(const T* __restrict__ value, const float2* __restrict__ locations, const float* __restrict__ weights,
           T* __restrict__ output, float2* __restrict__ grad_locations, float* __restrict__ grad_weights,
           const __grid_constant__ Sizes s, int lanes, int blocks_per_map) {
  const int map = blockIdx.x / blocks_per_map, image = map / s.heads, head = map % s.heads;
  const int query = blockIdx.x % blocks_per_map * (kGatherThreads / lanes) + threadIdx.x / lanes;
  const int lane = threadIdx.x % lanes, stride = s.heads * s.channels;
  const bool has_query = query < s.queries;  // idle threads stay for the shuffles
  const int64_t row = (int64_t(image) * s.queries + query) * s.heads + head;
  value += int64_t(image) * s.cells * stride + head * s.channels;

  for (int first_channel = 0; first_channel < s.channels; first_channel += lanes * N) {
    const int channel = first_channel + lane * N;
    const bool active = has_query && channel < s.channels;
    T* own_output = output + row * s.channels + channel;
    const Pack<T, N> given = load_if<T, N>(gradient && active, own_output);
    float channels[N];  // the sum so far, or the output's gradient
#pragma unroll
    for (int c = 0; c < N; ++c) channels[c] = float(given.item[c]);

    for (int l = 0; l < s.levels; ++l) {
      const Level level = s.level[l];
      for (int first_point = 0; first_point < s.points; first_point += lanes) {
        const int64_t sample = (row * s.levels + l) * s.points + first_point + lane;
        const bool has_point = has_query && first_point + lane < s.points;
        const Point own = has_point ? read_point(locations, weights, sample, level) : Point{};
        const int count = min(lanes, s.points - first_point);
        float along_x = 0, along_y = 0, along_weight = 0;
#pragma unroll 4
        for (int p = 0; p < count; ++p) {
          const Corners at(__shfl_sync(kAllLanes, own.x, p, lanes), __shfl_sync(kAllLanes, own.y, p, lanes));
          Pack<T, N> corner[4];
#pragma unroll
          for (int k = 0; k < 4; ++k) {
            const int x = at.x + k % 2, y = at.y + k / 2;
            const int offset = (level.start + y * level.width + x) * stride + channel;
            corner[k] = load_if<T, N>(active && on_map(level, x, y), value + offset);
          }
          if constexpr (!gradient) {
            const float weight = __shfl_sync(kAllLanes, own.weight, p, lanes);
#pragma unroll
            for (int k = 0; k < 4; ++k)
#pragma unroll
              for (int c = 0; c < N; ++c) channels[c] += (weight * at.share(k)) * float(corner[k].item[c]);
          } else {
            float dot[4] = {};
#pragma unroll
            for (int k = 0; k < 4; ++k)
#pragma unroll
              for (int c = 0; c < N; ++c) dot[k] += channels[c] * float(corner[k].item[c]);
            const float top = dot[0] + at.right * (dot[1] - dot[0]);
            const float bottom = dot[2] + at.right * (dot[3] - dot[2]);
            const float x = group_sum((1 - at.down) * (dot[1] - dot[0]) + at.down * (dot[3] - dot[2]), lanes);
            const float y = group_sum(bottom - top, lanes);
            const float w = group_sum(top + at.down * (bottom - top), lanes);
            if (p == lane) along_x = x, along_y = y, along_weight = w;
          }
        }
        if (gradient && has_point) {
          // Heads wider than one round of lanes add to what the same thread wrote before.
          const float2 before = first_channel ? grad_locations[sample] : float2{0, 0};
          grad_locations[sample] = float2{before.x + own.weight * level.width * along_x,
                                          before.y + own.weight * level.height * along_y};
          grad_weights[sample] = (first_channel ? grad_weights[sample] : 0) + along_weight;
        }
      }
    }
    if (!gradient && active) store(own_output, channels);
  }
}

}  // namespace daod
