// The gradient of the values.
//
// One global atomic per sample and corner would dominate the backward pass, and floating-point atomics in
// shared memory are slow retry loops. So a block takes a run of queries on one level of one head and
// sorts its samples by cell, with integer atomics. Groups of lanes then walk the sorted list, sum in
// registers, and issue an atomic only when they leave a column of cells.
#pragma once

#include "common.cuh"

namespace daod {

constexpr int kMaxScatterThreads = 512;
constexpr int kSamplesPerThread = 8;  // also the bins per thread

struct alignas(16) Record {
  float x, y, weight;
  int query;
};

constexpr size_t scatter_shared_bytes(int threads) {
  return threads * kSamplesPerThread * (sizeof(Record) + sizeof(int)) + kWarp * sizeof(int);
}

extern __shared__ Record shared_records[];

// Replaces each bin's count with the sum of the counts before it. Returns the total.
__device__ __forceinline__ int exclusive_scan(int* bins, int* warp_totals) {
  int* own = bins + threadIdx.x * kSamplesPerThread;
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  int counts[kSamplesPerThread], sum = 0;
#pragma unroll
  for (int i = 0; i < kSamplesPerThread; ++i) sum += counts[i] = own[i];
  int through = sum;
  for (int step = 1; step < kWarp; step *= 2) {
    const int earlier = __shfl_up_sync(kAllLanes, through, step);
    if (lane >= step) through += earlier;
  }
  if (lane == kWarp - 1) warp_totals[warp] = through;
  __syncthreads();
  int before = through - sum, total = 0;
  for (int w = 0; w < blockDim.x / kWarp; ++w) {
    if (w < warp) before += warp_totals[w];
    total += warp_totals[w];
  }
#pragma unroll
  for (int i = 0; i < kSamplesPerThread; ++i) own[i] = before, before += counts[i];
  __syncthreads();
  return total;
}

// Fills shared_records with the block's samples, those of one cell together. Returns their number.
// Cells that share a bin may interleave, which costs atomics but changes no sum.
__device__ __forceinline__ int sort_by_cell(const float2* locations, const float* weights, const Sizes& s,
                                            int64_t first_row, int l, int first_sample) {
  const int capacity = blockDim.x * kSamplesPerThread;  // a power of two
  int* bins = reinterpret_cast<int*>(shared_records + capacity);
  for (int i = threadIdx.x; i < capacity; i += blockDim.x) bins[i] = 0;
  __syncthreads();

  const Level level = s.level[l];
  Record records[kSamplesPerThread];
  int bin[kSamplesPerThread], rank[kSamplesPerThread];
#pragma unroll
  for (int i = 0; i < kSamplesPerThread; ++i) {
    const int index = first_sample + i * blockDim.x + threadIdx.x, query = index / s.points;
    const int64_t sample = ((first_row + int64_t(query) * s.heads) * s.levels + l) * s.points + index % s.points;
    const Point point = query < s.queries ? read_point(locations, weights, sample, level) : Point{};
    const Corners at(point.x, point.y);
    records[i] = {point.x, point.y, point.weight, query};
    bin[i] = ((at.y + 1) * (level.width + 1) + at.x + 1) & (capacity - 1);
    rank[i] = point.x == kNowhere ? -1 : atomicAdd(bins + bin[i], 1);
  }
  __syncthreads();
  const int total = exclusive_scan(bins, bins + capacity);
#pragma unroll
  for (int i = 0; i < kSamplesPerThread; ++i)
    if (rank[i] >= 0) shared_records[bins[bin[i]] + rank[i]] = records[i];
  __syncthreads();
  return total;
}

// grad_value is fp32 and must start at zero.
template <typename T, int N>
__global__ void __launch_bounds__(kMaxScatterThreads, 2)
    scatter(const T* __restrict__ grad_output, const float2* __restrict__ locations,
            const float* __restrict__ weights, float* __restrict__ grad_value, const __grid_constant__ Sizes s,
            int lanes, int runs) {
  const int l = blockIdx.x % s.levels, run = blockIdx.x / s.levels % runs, map = blockIdx.x / s.levels / runs;
  const int image = map / s.heads, head = map % s.heads, stride = s.heads * s.channels;
  const int64_t first_row = int64_t(image) * s.queries * s.heads + head;
  const int total = sort_by_cell(locations, weights, s, first_row, l, run * blockDim.x * kSamplesPerThread);

  const Level level = s.level[l];
  const int groups = blockDim.x / lanes, span = (total + groups - 1) / groups;
  const int first = threadIdx.x / lanes * span, last = min(first + span, total);
  grad_output += first_row * s.channels;
  grad_value += (int64_t(image) * s.cells + level.start) * stride + head * s.channels;

  for (int channel = threadIdx.x % lanes * N; channel < s.channels; channel += lanes * N) {
    float sums[4][N] = {};  // for the corners of cell (x, y)
    int x = kNowhere, y = kNowhere;
    const auto flush_column = [&](int column) {
#pragma unroll
      for (int down = 0; down < 2; ++down)
        if (on_map(level, x + column, y + down))
          atomic_add(grad_value + ((y + down) * level.width + x + column) * stride + channel,
                     sums[2 * down + column]);
    };
    for (int i = first; i < last; ++i) {
      const Record record = shared_records[i];
      const Pack<T, N> gradient = load_if<T, N>(true, grad_output + int64_t(record.query) * stride + channel);
      const Corners at(record.x, record.y);
      if (at.x != x || at.y != y) {
        const bool next_door = at.x == x + 1 && at.y == y;  // then the right column becomes the left
        flush_column(0);
        if (!next_door) flush_column(1);
#pragma unroll
        for (int k = 0; k < 4; k += 2)
#pragma unroll
          for (int c = 0; c < N; ++c) sums[k][c] = next_door ? sums[k + 1][c] : 0, sums[k + 1][c] = 0;
        x = at.x, y = at.y;
      }
#pragma unroll
      for (int k = 0; k < 4; ++k)
#pragma unroll
        for (int c = 0; c < N; ++c) sums[k][c] += (record.weight * at.share(k)) * float(gradient.item[c]);
    }
    flush_column(0);
    flush_column(1);
  }
}

}  // namespace daod
