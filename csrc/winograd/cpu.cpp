// 3×3 convolutions with a stride and a padding of 1 and a quarter of the multiplications, for AVX2 and AVX-512.
// The arithmetic is fp32, whatever the maps' type. Results do not depend on the number of threads.
#include "common/cpu.h"

#ifdef __x86_64__
#include <algorithm>
#include <vector>

#include "stages.h"

namespace winograd {
namespace {

constexpr int64_t kBlock = 48;  // tiles that are transformed at once; more would leave the cache

// Each calls `stage(Stages)`, compiled for its instructions.
struct Avx512 {
  static constexpr int kPanel = Stages<16>::kPanel;
  template <typename Stage>
  __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl"), flatten)) static void run(Stage stage) {
    stage(Stages<16>{});
  }
};

struct Avx2 {
  static constexpr int kPanel = Stages<8>::kPanel;
  template <typename Stage>
  __attribute__((target("avx2,fma"), flatten)) static void run(Stage stage) {
    stage(Stages<8>{});
  }
};

// Room for transformed data. It is kept between calls, since fresh memory costs more than its use.
class Scratch {
 public:
  Transformed take(int64_t rows, int64_t channels, int64_t panel) {
    const int64_t panel_stride = rows * panel + kLine;  // the extra lines spread the points over the cache's sets
    const int64_t point_stride = (channels / panel * panel_stride / kLine | 1) * kLine;
    lines_.resize(std::max<size_t>(lines_.size(), kPoints * point_stride / kLine));
    return {lines_[0].floats, point_stride, panel_stride};
  }

 private:
  static constexpr int64_t kLine = 16;
  struct alignas(64) Line {
    float floats[kLine];
  };
  std::vector<Line> lines_;
};

thread_local Scratch kernel_scratch, input_scratch, output_scratch;

bool is_zero(const Maps& maps, const Tile& tile, int64_t margin) {
  const int64_t words = maps.channels / (maps.is_bf16 ? 2 : 1);
  const uint32_t magnitude = maps.is_bf16 ? 0x7FFF7FFF : 0x7FFFFFFF;
  const int64_t left = std::max<int64_t>(tile.left - margin, 0), right = std::min(tile.left + kTile + margin, maps.width);
  const int64_t top = std::max<int64_t>(tile.top - margin, 0), bottom = std::min(tile.top + kTile + margin, maps.height);
  for (int64_t y = top; y < bottom; ++y) {
    const uint32_t* row = (const uint32_t*)maps.data + (tile.image * maps.height + y) * maps.width * words;
    uint32_t bits = 0;
    for (int64_t word = left * words; word < right * words; ++word) bits |= row[word];
    if (bits & magnitude) return false;
  }
  return true;
}

// All tiles, or with `skips_zeros` those that have something within their `margin`.
std::vector<Tile> tiles_of(const Maps& maps, int64_t images, bool skips_zeros, int64_t margin, int64_t threads) {
  std::vector<Tile> tiles;
  for (int64_t image = 0; image < images; ++image)
    for (int64_t top = 0; top < maps.height; top += kTile)
      for (int64_t left = 0; left < maps.width; left += kTile) tiles.push_back({image, top, left});
  if (!skips_zeros) return tiles;
#pragma omp parallel for num_threads(threads) schedule(dynamic, 64)
  for (size_t index = 0; index < tiles.size(); ++index)
    if (is_zero(maps, tiles[index], margin)) tiles[index].image = -1;
  tiles.erase(std::remove_if(tiles.begin(), tiles.end(), [](Tile tile) { return tile.image < 0; }), tiles.end());
  return tiles;
}

template <typename Cpu>
void convolve(const Maps in, const Maps kernel, const float* bias, bool relu, const Maps out,
              const std::vector<Tile>& tiles, int64_t threads) {
  const int64_t panels = out.channels / Cpu::kPanel;
  const Transformed weights = kernel_scratch.take(in.channels, out.channels, Cpu::kPanel);
  const Transformed inputs = input_scratch.take(kBlock, in.channels, Cpu::kPanel);
  const Transformed products = output_scratch.take(kBlock, out.channels, Cpu::kPanel);
#pragma omp parallel num_threads(threads)
  {
#pragma omp for
    for (int64_t input = 0; input < in.channels; ++input)
      Cpu::run([&](auto stages) { stages.transform_kernel(kernel, input, weights); });
    for (size_t first = 0; first < tiles.size(); first += kBlock) {
      const int64_t count = std::min<int64_t>(kBlock, tiles.size() - first);
#pragma omp for
      for (int64_t row = 0; row < count; ++row)
        Cpu::run([&](auto stages) { stages.template transform_tile<Input>(in, tiles[first + row], inputs, row); });
#pragma omp for collapse(2)
      for (int64_t point = 0; point < kPoints; ++point)
        for (int64_t panel = 0; panel < panels; ++panel)
          Cpu::run([&](auto stages) {
            stages.multiply(inputs, count, in.channels, weights.at(point, panel), point, products.at(point, panel));
          });
#pragma omp for nowait
      for (int64_t row = 0; row < count; ++row)
        Cpu::run([&](auto stages) { stages.finish_tile(products, row, bias, relu, out, tiles[first + row]); });
    }
  }
}

template <typename Cpu>
void differentiate_kernel(const Maps in, const Maps gradient, const Maps kernel, const std::vector<Tile>& tiles,
                          int64_t threads) {
  const int64_t panels = gradient.channels / Cpu::kPanel;
  const Transformed totals = kernel_scratch.take(in.channels, gradient.channels, Cpu::kPanel);
  const Transformed inputs = input_scratch.take(kBlock, in.channels, Cpu::kPanel);
  const Transformed gradients = output_scratch.take(kBlock, gradient.channels, Cpu::kPanel);
#pragma omp parallel num_threads(threads)
  {
#pragma omp for
    for (int64_t point = 0; point < kPoints; ++point) std::fill_n(totals.at(point, 0), totals.point_stride, 0.f);
    for (size_t first = 0; first < tiles.size(); first += kBlock) {
      const int64_t count = std::min<int64_t>(kBlock, tiles.size() - first);
#pragma omp for
      for (int64_t row = 0; row < count; ++row)
        Cpu::run([&](auto stages) {
          stages.template transform_tile<Input>(in, tiles[first + row], inputs, row);
          stages.template transform_tile<Transposed<Output>>(gradient, tiles[first + row], gradients, row);
        });
#pragma omp for collapse(2)
      for (int64_t point = 0; point < kPoints; ++point)
        for (int64_t panel = 0; panel < panels; ++panel)
          Cpu::run([&](auto stages) {
            stages.multiply_transposed(inputs, count, in.channels, gradients.at(point, panel), point,
                                       totals.at(point, panel));
          });
    }
#pragma omp for
    for (int64_t input = 0; input < in.channels; ++input)
      Cpu::run([&](auto stages) { stages.finish_kernel(totals, input, kernel); });
  }
}

}  // namespace
}  // namespace winograd

// maps [B, H, W, inputs], kernel [inputs, 3, 3, outputs] and out [B, H, W, outputs], with channels in multiples
// of 32. `bias` [outputs] may be null. With `skips_zeros`, `out` is not written where the maps are zero.
DAOD_EXPORT void winograd_conv(void* maps, void* kernel, const float* bias, void* out, int64_t relu,
                               int64_t skips_zeros, int64_t images, int64_t height, int64_t width, int64_t inputs,
                               int64_t outputs, int64_t is_bf16, int64_t has_avx512, int64_t threads) {
  using namespace winograd;
  const Maps in{maps, height, width, inputs, bool(is_bf16)};
  (has_avx512 ? convolve<Avx512> : convolve<Avx2>)(in, {kernel, 3, 3, outputs, in.is_bf16}, bias, relu,
                                                   {out, height, width, outputs, in.is_bf16},
                                                   tiles_of(in, images, skips_zeros, 1, threads), threads);
}

// Writes the kernel's gradient, from that of `out`.
DAOD_EXPORT void winograd_kernel_gradient(void* maps, void* kernel, void* out, int64_t images, int64_t height,
                                          int64_t width, int64_t inputs, int64_t outputs, int64_t is_bf16,
                                          int64_t has_avx512, int64_t threads) {
  using namespace winograd;
  const Maps gradient{out, height, width, outputs, bool(is_bf16)};
  (has_avx512 ? differentiate_kernel<Avx512> : differentiate_kernel<Avx2>)(
      {maps, height, width, inputs, gradient.is_bf16}, gradient, {kernel, 3, 3, outputs, gradient.is_bf16},
      tiles_of(gradient, images, true, 0, threads), threads);
}
#endif
