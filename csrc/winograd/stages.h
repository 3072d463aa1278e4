// The stages of a convolution in Winograd's domain, for vectors of `Lanes` floats.
//
// Channels go in panels of two vectors. Transformed data is stored as [point][panel][row][channel], where a
// row is a tile or, for the kernel, an input channel. At each point the convolution is a matrix product.
#pragma once

#include <cstring>

#include "transforms.h"

namespace winograd {

// Channels-last maps [B, H, W, C] in fp32 or bf16.
struct Maps {
  void* data;
  int64_t height, width, channels;
  bool is_bf16;
};

struct Tile {
  int64_t image, top, left;
};

struct Transformed {
  float* data;
  int64_t point_stride, panel_stride;
  float* at(int64_t point, int64_t panel) const { return data + point * point_stride + panel * panel_stride; }
};

// GCC loses a vector's size if that depends on a template's argument, so each is written out.
template <int Lanes>
struct Vectors;

template <>
struct Vectors<8> {
  typedef float Floats __attribute__((vector_size(32)));
  typedef uint32_t Bits __attribute__((vector_size(32)));
  typedef uint16_t Halves __attribute__((vector_size(16)));
};

template <>
struct Vectors<16> {
  typedef float Floats __attribute__((vector_size(64)));
  typedef uint32_t Bits __attribute__((vector_size(64)));
  typedef uint16_t Halves __attribute__((vector_size(32)));
};

template <int Lanes>
struct Stages {
  static constexpr int kPanel = 2 * Lanes;
  static constexpr int kRows = Lanes / 2;  // of a product at once: their sums fill half of the registers
  using Vector = typename Vectors<Lanes>::Floats;
  using Bits = typename Vectors<Lanes>::Bits;
  using Halves = typename Vectors<Lanes>::Halves;

  // Only transformed data is sure to be aligned.
  static DAOD_INLINE Vector& vector_at(const float* address) { return *(Vector*)address; }

  static DAOD_INLINE void load(const Maps& maps, int64_t offset, Vector& value) {
    if (maps.is_bf16) {
      Halves halves;
      std::memcpy(&halves, (uint16_t*)maps.data + offset, sizeof halves);
      value = (Vector)(__builtin_convertvector(halves, Bits) << 16);
    } else {
      std::memcpy(&value, (float*)maps.data + offset, sizeof value);
    }
  }

  static DAOD_INLINE void store(const Maps& maps, int64_t offset, const Vector& value) {
    if (maps.is_bf16) {
      const Bits bits = (Bits)value, nearest_even = bits + 0x7FFF + (bits >> 16 & 1);
      const Halves halves = __builtin_convertvector(nearest_even >> 16, Halves);
      std::memcpy((uint16_t*)maps.data + offset, &halves, sizeof halves);
    } else {
      std::memcpy((float*)maps.data + offset, &value, sizeof value);
    }
  }

  // A tile with its margin through `Input`, or a tile's gradient back through `Output`.
  template <typename M>
  static DAOD_INLINE void transform_tile(const Maps maps, const Tile tile, const Transformed out, int64_t row) {
    constexpr int kSide = M::kColumns, kMargin = (kSide - kTile) / 2;
    const int64_t top = tile.top - kMargin, left = tile.left - kMargin;
    const bool is_inside = top >= 0 && left >= 0 && top + kSide <= maps.height && left + kSide <= maps.width;
    const int64_t corner = ((tile.image * maps.height + top) * maps.width + left) * maps.channels;
    for (int64_t channel = 0; channel < maps.channels; channel += Lanes) {
      Vector cells[kSide][kSide], points[kPatch][kPatch];
      for (int y = 0; y < kSide; ++y)
        for (int x = 0; x < kSide; ++x)
          if (is_inside || (top + y >= 0 && top + y < maps.height && left + x >= 0 && left + x < maps.width))
            load(maps, corner + (y * maps.width + x) * maps.channels + channel, cells[y][x]);
          else
            cells[y][x] = Vector{};
      transform<M>(cells, points);
      scatter(points, out, row, channel);
    }
  }

  // One tile's products through `Output`, with the bias, if any, and the ReLU.
  static DAOD_INLINE void finish_tile(const Transformed products, int64_t row, const float* bias, bool relu,
                                      const Maps maps, const Tile tile) {
    const int64_t corner = ((tile.image * maps.height + tile.top) * maps.width + tile.left) * maps.channels;
    for (int64_t channel = 0; channel < maps.channels; channel += Lanes) {
      Vector points[kPatch][kPatch], cells[kTile][kTile];
      gather(products, row, channel, points);
      transform<Output>(points, cells);
      Vector shift = {};
      if (bias) std::memcpy(&shift, bias + channel, sizeof shift);
      for (int y = 0; y < kTile && tile.top + y < maps.height; ++y)
        for (int x = 0; x < kTile && tile.left + x < maps.width; ++x) {
          Vector value = cells[y][x] + shift;
          if (relu) value = value < 0 ? Vector{} : value;
          store(maps, corner + (y * maps.width + x) * maps.channels + channel, value);
        }
    }
  }

  // One input channel of a kernel, which is given as maps [inputs, 3, 3, outputs].
  static DAOD_INLINE void transform_kernel(const Maps kernel, int64_t input, const Transformed out) {
    for (int64_t channel = 0; channel < kernel.channels; channel += Lanes) {
      Vector taps[3][3], points[kPatch][kPatch];
      for (int tap = 0; tap < 9; ++tap)
        load(kernel, (9 * input + tap) * kernel.channels + channel, taps[tap / 3][tap % 3]);
      transform<Kernel>(taps, points);
      scatter(points, out, input, channel);
    }
  }

  // The reverse, for the kernel's gradient.
  static DAOD_INLINE void finish_kernel(const Transformed gradient, int64_t input, const Maps kernel) {
    for (int64_t channel = 0; channel < kernel.channels; channel += Lanes) {
      Vector points[kPatch][kPatch], taps[3][3];
      gather(gradient, input, channel, points);
      transform<Transposed<Kernel>>(points, taps);
      for (int tap = 0; tap < 9; ++tap)
        store(kernel, (9 * input + tap) * kernel.channels + channel, taps[tap / 3][tap % 3]);
    }
  }

  // products[tile] = Σ_input tiles[tile][input] · kernel[input], at one point and for one panel of outputs.
  static DAOD_INLINE void multiply(const Transformed tiles, int64_t count, int64_t inputs, const float* kernel,
                                   int64_t point, float* products) {
    for (int64_t first = 0; first < count; first += kRows) {
      Vector sums[kRows][2];
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) sums[row][0] = sums[row][1] = Vector{};
      for (int64_t panel = 0; panel < inputs / kPanel; ++panel)
        accumulate<kPanel, 1>(tiles.at(point, panel) + first * kPanel, kernel + panel * kPanel * kPanel, kPanel, sums);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row)
        for (int half = 0; half < 2; ++half)
          vector_at(products + (first + row) * kPanel + half * Lanes) = sums[row][half];
    }
  }

  // totals[input] += Σ_tile tiles[tile][input] · gradients[tile], likewise.
  static DAOD_INLINE void multiply_transposed(const Transformed tiles, int64_t count, int64_t inputs,
                                              const float* gradients, int64_t point, float* totals) {
    for (int64_t first = 0; first < inputs; first += kRows) {
      Vector sums[kRows][2] = {};
      accumulate<1, kPanel>(tiles.at(point, first / kPanel) + first % kPanel, gradients, count, sums);
      for (int row = 0; row < kRows; ++row)
        for (int half = 0; half < 2; ++half)
          vector_at(totals + (first + row) * kPanel + half * Lanes) += sums[row][half];
    }
  }

 private:
  template <int RowStride, int DepthStride>
  static DAOD_INLINE void accumulate(const float* scalars, const float* panel, int64_t depth,
                                     Vector (&sums)[kRows][2]) {
    for (int64_t k = 0; k < depth; ++k) {
      const Vector low = vector_at(panel + k * kPanel), high = vector_at(panel + k * kPanel + Lanes);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        const float scalar = scalars[row * RowStride + k * DepthStride];
        sums[row][0] += scalar * low;
        sums[row][1] += scalar * high;
      }
    }
  }

  static DAOD_INLINE void scatter(const Vector (&points)[kPatch][kPatch], const Transformed& out, int64_t row,
                                  int64_t channel) {
    float* first = out.at(0, channel / kPanel) + row * kPanel + channel % kPanel;
#pragma GCC unroll 36
    for (int point = 0; point < kPoints; ++point)
      vector_at(first + point * out.point_stride) = points[point / kPatch][point % kPatch];
  }

  static DAOD_INLINE void gather(const Transformed& in, int64_t row, int64_t channel,
                                 Vector (&points)[kPatch][kPatch]) {
    const float* first = in.at(0, channel / kPanel) + row * kPanel + channel % kPanel;
#pragma GCC unroll 36
    for (int point = 0; point < kPoints; ++point)
      points[point / kPatch][point % kPatch] = vector_at(first + point * in.point_stride);
  }
};

}  // namespace winograd
