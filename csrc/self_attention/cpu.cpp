// Self-attention in bf16 with heads of 64 channels, without gradient, for processors with AVX512-BF16 or AMX.
//
// A vector's lanes are queries. So both products share one loop, and the softmax needs no sum across lanes.
#include "common/cpu.h"

#ifdef __x86_64__
#include <immintrin.h>

#include <algorithm>
#include <cstring>
#include <vector>

#define DAOD_BF16 __attribute__((target("avx512f,avx512dq,avx512bf16")))
#define DAOD_AMX __attribute__((target("amx-tile,amx-bf16")))

namespace {

constexpr int64_t kChannels = 64, kLanes = 16, kVectors = 4, kQueries = kLanes * kVectors, kColumns = 4;
using Pair = uint32_t;  // two bf16 numbers, which one instruction multiplies and adds

// One value for each query of a block.
template <typename T>
struct alignas(64) Row {
  T of[kQueries];
};

// out[c][query] = Σ_k rows[k][query] · scalars[c · depth + k]. `columns` is a multiple of 32, and `depth` of 16.
using Product = void(const Row<Pair>* rows, const Pair* scalars, int64_t columns, int64_t depth, Row<float>* out);

DAOD_BF16 void multiply_vectors(const Row<Pair>* rows, const Pair* scalars, int64_t columns, int64_t depth,
                                Row<float>* out) {
  for (int64_t first = 0; first < columns; first += kColumns) {
    __m512 sums[kColumns][kVectors] = {};
    for (int64_t k = 0; k < depth; ++k)
      for (int c = 0; c < kColumns; ++c) {
        const __m512bh scalar = (__m512bh)_mm512_set1_epi32(scalars[(first + c) * depth + k]);
        for (int v = 0; v < kVectors; ++v)
          sums[c][v] = _mm512_dpbf16_ps(sums[c][v], (__m512bh)_mm512_load_si512(rows[k].of + v * kLanes), scalar);
      }
    for (int c = 0; c < kColumns; ++c)
      for (int v = 0; v < kVectors; ++v) _mm512_store_ps(out[first + c].of + v * kLanes, sums[c][v]);
  }
}

// AMX's description of its registers: eight tiles of 16 rows of 64 bytes.
struct alignas(64) TileShapes {
  uint8_t palette = 1, reserved[15] = {};
  uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};
constexpr TileShapes kTileShapes;

// Tiles 0 to 3 sum 32 columns for 32 queries, from the scalars in 4 and 5 and the rows in 6 and 7.
DAOD_AMX void multiply_tiles(const Row<Pair>* rows, const Pair* scalars, int64_t columns, int64_t depth,
                             Row<float>* out) {
  asm volatile("" ::: "memory");  // GCC does not know that tiles are loaded from memory, or stored there
  _tile_loadconfig(&kTileShapes);
  for (int64_t c = 0; c < columns; c += 2 * kLanes)
    for (int64_t query = 0; query < kQueries; query += 2 * kLanes) {
      _tile_zero(0);
      _tile_zero(1);
      _tile_zero(2);
      _tile_zero(3);
      for (int64_t k = 0; k < depth; k += kLanes) {
        _tile_loadd(4, scalars + c * depth + k, depth * sizeof(Pair));
        _tile_loadd(6, rows[k].of + query, sizeof *rows);
        _tile_dpbf16ps(0, 4, 6);
        _tile_loadd(7, rows[k].of + query + kLanes, sizeof *rows);
        _tile_dpbf16ps(1, 4, 7);
        _tile_loadd(5, scalars + (c + kLanes) * depth + k, depth * sizeof(Pair));
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
      }
      _tile_stored(0, out[c].of + query, sizeof *out);
      _tile_stored(1, out[c].of + query + kLanes, sizeof *out);
      _tile_stored(2, out[c + kLanes].of + query, sizeof *out);
      _tile_stored(3, out[c + kLanes].of + query + kLanes, sizeof *out);
    }
  _tile_release();
  asm volatile("" ::: "memory");
}

// exp((score - top) / √64), to a part in 10,000, which is well below bf16's rounding.
DAOD_BF16 inline __m512 weight_of(__m512 score, __m512 top) {
  const __m512 power = (score - top) * (1.442695f / 8);
  const __m512 fraction = _mm512_reduce_ps(power, _MM_FROUND_TO_NEG_INF);
  const __m512 mantissa = ((0.0780245f * fraction + 0.2260672f) * fraction + 0.6958335f) * fraction + 0.9999252f;
  return _mm512_scalef_ps(mantissa, power);
}

// Turns the scores of `count` keys into weights, two keys to a row, and gives each query's total.
DAOD_BF16 void exponentiate(const Row<float>* scores, int64_t count, Row<Pair>* weights, Row<float>& totals) {
  __m512 top[kVectors], total[kVectors] = {};
  for (int v = 0; v < kVectors; ++v) top[v] = _mm512_load_ps(scores[0].of + v * kLanes);
  for (int64_t key = 1; key < count; ++key)
    for (int v = 0; v < kVectors; ++v) top[v] = _mm512_max_ps(top[v], _mm512_load_ps(scores[key].of + v * kLanes));

  const __m512i half = _mm512_set1_epi32(0x8000), high_bits = _mm512_set1_epi32(0xFFFF0000);
  for (int64_t key = 0; key < count; key += 2)
    for (int v = 0; v < kVectors; ++v) {
      const __m512 first = weight_of(_mm512_load_ps(scores[key].of + v * kLanes), top[v]);
      const __m512 second =
          key + 1 < count ? weight_of(_mm512_load_ps(scores[key + 1].of + v * kLanes), top[v]) : __m512{};
      total[v] += first + second;
      const __m512i low = _mm512_srli_epi32(_mm512_add_epi32((__m512i)first, half), 16);
      const __m512i high = _mm512_add_epi32((__m512i)second, half) & high_bits;
      _mm512_store_si512(weights[key / 2].of + v * kLanes, low | high);
    }
  for (int v = 0; v < kVectors; ++v) _mm512_store_ps(totals.of + v * kLanes, total[v]);
}

inline uint16_t to_bf16(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return (bits + 0x8000) >> 16;
}

// One thread's buffers, for one head of one image at a time. Zeros pad the tokens to a multiple of 32.
class Head {
 public:
  Head(int64_t tokens, int64_t width, Product* multiply)
      : tokens_(tokens), width_(width), pairs_((tokens + 31) / 32 * 16), multiply_(multiply),
        keys_(pairs_), values_(pairs_), scores_(2 * pairs_), weights_(pairs_) {}

  // `qkv` and `out` point at the head's first channel in the image's first token.
  DAOD_BF16 void attend(const uint16_t* qkv, uint16_t* out) {
    pack_keys_and_values(qkv);
    Row<Pair> queries[kChannels / 2] = {};
    Row<float> sums[kChannels], totals;
    for (int64_t first = 0; first < tokens_; first += kQueries) {
      const int64_t count = std::min(kQueries, tokens_ - first);
      for (int64_t query = 0; query < count; ++query)
        for (int64_t pair = 0; pair < kChannels / 2; ++pair)
          std::memcpy(&queries[pair].of[query], qkv + (first + query) * 3 * width_ + 2 * pair, sizeof(Pair));
      multiply_(queries, keys(), 2 * pairs_, kChannels / 2, scores_.data());
      exponentiate(scores_.data(), tokens_, weights_.data(), totals);
      multiply_(weights_.data(), values(), kChannels, pairs_, sums);
      for (int64_t query = 0; query < count; ++query) {
        const float scale = 1 / totals.of[query];
        for (int64_t channel = 0; channel < kChannels; ++channel)
          out[(first + query) * width_ + channel] = to_bf16(sums[channel].of[query] * scale);
      }
    }
  }

 private:
  Pair* keys() { return reinterpret_cast<Pair*>(keys_.data()); }
  Pair* values() { return reinterpret_cast<Pair*>(values_.data()); }

  // Keys are paired along their channels, and values along the tokens.
  void pack_keys_and_values(const uint16_t* qkv) {
    for (int64_t token = 0; token < tokens_; ++token)
      std::memcpy(keys() + token * kChannels / 2, qkv + (3 * token + 1) * width_, kChannels * sizeof *qkv);
    for (int64_t token = 0; token < tokens_; token += 2) {
      const uint16_t* value = qkv + (3 * token + 2) * width_;
      const uint16_t* next = token + 1 < tokens_ ? value + 3 * width_ : value;  // whose weight is then 0
      for (int64_t channel = 0; channel < kChannels; ++channel)
        values()[channel * pairs_ + token / 2] = value[channel] | Pair(next[channel]) << 16;
    }
  }

  const int64_t tokens_, width_, pairs_;
  Product* const multiply_;
  std::vector<Row<Pair>> keys_, values_;  // rows only for their alignment
  std::vector<Row<float>> scores_;
  std::vector<Row<Pair>> weights_;
};

}  // namespace

// qkv [B, N, 3, heads, 64] and out [B, N, heads, 64], both bf16. `amx` needs Linux's permission to use tiles.
DAOD_EXPORT void self_attention(const void* qkv, void* out, int64_t images, int64_t tokens, int64_t heads,
                                int64_t amx, int64_t threads) {
  const int64_t width = heads * kChannels;
#pragma omp parallel num_threads(threads)
  {
    Head head(tokens, width, amx ? multiply_tiles : multiply_vectors);
#pragma omp for schedule(dynamic)
    for (int64_t task = 0; task < images * heads; ++task) {
      const int64_t image = task / heads, channel = task % heads * kChannels;
      head.attend(static_cast<const uint16_t*>(qkv) + image * tokens * 3 * width + channel,
                  static_cast<uint16_t*>(out) + image * tokens * width + channel);
    }
  }
}
#endif
