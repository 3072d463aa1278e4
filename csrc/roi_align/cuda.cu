// ROIAlign on a whole channels-last feature pyramid in one launch. The sampling rule is torchvision's.
#include "../common/cuda.cuh"

namespace daod {
namespace {

constexpr int kMaxMaps = 8, kPoolThreads = 256;

struct Map {
  void* cells;
  int height, width;
  float scale;
};

struct Pooling {
  int64_t packs;  // one thread for each
  int rois, channels, bins, sampling_ratio, aligned;
  Map map[kMaxMaps];
};

// One bin's samples along one axis.
struct Axis {
  float start, bin;
  int samples, cells;

  __device__ __forceinline__ Axis(float low, float high, int index, int cells, float scale, const Pooling& p)
      : cells(cells) {
    const float shift = p.aligned ? 0.5f : 0.f, origin = low * scale - shift, extent = high * scale - shift - origin;
    bin = (p.aligned ? extent : fmaxf(extent, 1.f)) / p.bins;
    start = origin + index * bin;
    samples = p.sampling_ratio > 0 ? p.sampling_ratio : bin < 1e4f ? int(ceilf(bin)) : 0;
  }

  // False for a sample off the map. Otherwise the two cells around it and their weights.
  __device__ __forceinline__ bool taps(int sample, int (&cell)[2], float (&weight)[2]) const {
    float at = start + (sample + 0.5f) * bin / samples;
    if (!(at >= -1 && at <= cells)) return false;
    at = fminf(fmaxf(at, 0.f), cells - 1);
    cell[0] = int(at), cell[1] = min(cell[0] + 1, cells - 1);
    weight[1] = (at - cell[0]) / samples, weight[0] = 1.f / samples - weight[1];
    return true;
  }
};

template <typename T, int N, bool backward>
__global__ void __launch_bounds__(kPoolThreads)
    pool(const float4* __restrict__ boxes, const int64_t* __restrict__ levels, T* __restrict__ pooled,
         const __grid_constant__ Pooling p) {
  const int64_t pack = int64_t(blockIdx.x) * kPoolThreads + threadIdx.x;
  if (pack >= p.packs) return;
  const int bin = pack / (p.channels / N), channel = (pack - int64_t(bin) * (p.channels / N)) * N;
  const int roi = bin / (p.bins * p.bins);
  const float4 box = boxes[roi];
  const Map map = p.map[min(uint64_t(levels[roi]), uint64_t(kMaxMaps - 1))];
  const Axis rows(box.y, box.w, bin / p.bins % p.bins, map.height, map.scale, p);
  const Axis columns(box.x, box.z, bin % p.bins, map.width, map.scale, p);
  const int64_t origin = int64_t(roi / p.rois) * map.height * map.width * p.channels + channel;

  const Pack<T, N> given = load_if<T, N>(backward, pooled + pack * N);
  float channels[N];  // the sum so far, or the bin's gradient
  bool needed = !backward && map.cells;  // unused slots have no gradient, and would all fight for one cell
#pragma unroll
  for (int c = 0; c < N; ++c) needed |= (channels[c] = float(given.item[c])) != 0 && map.cells;

  int y[2], x[2];
  float down[2], right[2];
  for (int i = 0; needed && i < rows.samples; ++i) {
    if (!rows.taps(i, y, down)) continue;
    for (int j = 0; j < columns.samples; ++j) {
      if (!columns.taps(j, x, right)) continue;
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const int64_t offset = origin + int64_t(y[k / 2] * map.width + x[k % 2]) * p.channels;
        const float weight = down[k / 2] * right[k % 2];
        if constexpr (backward) {
          float share[N];
#pragma unroll
          for (int c = 0; c < N; ++c) share[c] = weight * channels[c];
          atomic_add(static_cast<float*>(map.cells) + offset, share);
        } else {
          const Pack<T, N> cell = load_if<T, N>(true, static_cast<const T*>(map.cells) + offset);
#pragma unroll
          for (int c = 0; c < N; ++c) channels[c] += weight * float(cell.item[c]);
        }
      }
    }
  }
  if (!backward) store(pooled + pack * N, channels);
}

}  // namespace
}  // namespace daod

// `table` [maps, 3] and `scales` [maps] are in host memory: each map's address, height and width. The maps
// are [images, H, W, C], boxes and levels [images, rois], and pooled [images, rois, bins, bins, C]. In the
// backward pass the maps are fp32 and must start at zero.
DAOD_CUDA_ENTRY pyramid_roi_align(const int64_t* table, const float* scales, const float4* boxes,
                                  const int64_t* levels, void* pooled, int64_t maps, int64_t images, int64_t rois,
                                  int64_t channels, int64_t bins, int64_t sampling_ratio, int64_t aligned,
                                  int64_t backward, int64_t type, int64_t device, cudaStream_t stream) {
  using namespace daod;
  if (maps > kMaxMaps || images * rois * bins * bins > INT_MAX) return "the input is too large";
  Pooling p{0, int(rois), int(channels), int(bins), int(sampling_ratio), int(aligned), {}};
  uintptr_t addresses = uintptr_t(pooled);
  for (int m = 0; m < maps; ++m, table += 3) {
    p.map[m] = {reinterpret_cast<void*>(table[0]), int(table[1]), int(table[2]), scales[m]};
    addresses |= table[0];
  }
  return on_device(device, [&] {
    return with_type(type, [&](auto zero) {
      using T = decltype(zero);
      constexpr int wide = 16 / sizeof(T);
      const int width = addresses % 16 || channels % wide ? 1 : backward ? 4 : wide;
      const auto kernel = width == 1 ? (backward ? pool<T, 1, true> : pool<T, 1, false>)
                                     : (backward ? pool<T, 4, true> : pool<T, wide, false>);
      p.packs = images * rois * bins * bins * channels / width;
      return launch(kernel, ceil_div(p.packs, kPoolThreads), kPoolThreads, 0, stream, boxes, levels,
                    static_cast<T*>(pooled), p);
    });
  });
}
