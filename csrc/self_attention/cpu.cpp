// Self-attention in bf16 with heads of 64 channels, without gradient, for processors with AVX512-BF16.
//
// A vector's lanes are queries. So both products share one loop, and the softmax needs no sum across lanes.
#include "common/cpu.h"

#ifdef __x86_64__
#include <immintrin.h>

#include <algorithm>
#include <cstring>
#include <vector>

#define DAOD_BF16 __attribute__((target("avx512f,avx512dq,avx512bf16")))

namespace {

constexpr int64_t kChannels = 64, kLanes = 16, kVectors = 4, kQueries = kLanes * kVectors, kColumns = 4;
using Pair = uint32_t;  // two bf16 numbers, which one instruction multiplies and adds

// One value for each query of a block.
template <typename T>
struct alignas(64) Row {
  T of[kQueries];
};

// out[c][query] = Σ_k rows[k][query] · scalars[c · stride + k], for kColumns values of c.
DAOD_BF16 inline void multiply(const Row<Pair>* rows, const Pair* scalars, int64_t stride, int64_t depth,
                               Row<float>* out) {
  __m512 sums[kColumns][kVectors] = {};
  for (int64_t k = 0; k < depth; ++k)
    for (int c = 0; c < kColumns; ++c) {
      const __m512bh scalar = (__m512bh)_mm512_set1_epi32(scalars[c * stride + k]);
      for (int v = 0; v < kVectors; ++v)
        sums[c][v] = _mm512_dpbf16_ps(sums[c][v], (__m512bh)_mm512_load_si512(rows[k].of + v * kLanes), scalar);
    }
  for (int c = 0; c < kColumns; ++c)
    for (int v = 0; v < kVectors; ++v) _mm512_store_ps(out[c].of + v * kLanes, sums[c][v]);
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

// One thread's buffers, for one head of one image at a time.
class Head {
 public:
  Head(int64_t tokens, int64_t width)
      : tokens_(tokens), width_(width), pairs_((tokens + 1) / 2), keys_((tokens + kColumns) * kChannels / 2),
        values_(kChannels * pairs_), scores_(tokens + kColumns), weights_(pairs_) {}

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
      for (int64_t key = 0; key < tokens_; key += kColumns)
        multiply(queries, &keys_[key * kChannels / 2], kChannels / 2, kChannels / 2, &scores_[key]);
      exponentiate(scores_.data(), tokens_, weights_.data(), totals);
      for (int64_t channel = 0; channel < kChannels; channel += kColumns)
        multiply(weights_.data(), &values_[channel * pairs_], pairs_, pairs_, &sums[channel]);
      for (int64_t query = 0; query < count; ++query) {
        const float scale = 1 / totals.of[query];
        for (int64_t channel = 0; channel < kChannels; ++channel)
          out[(first + query) * width_ + channel] = to_bf16(sums[channel].of[query] * scale);
      }
    }
  }

 private:
  // Keys are paired along their channels, and values along the tokens.
  void pack_keys_and_values(const uint16_t* qkv) {
    for (int64_t token = 0; token < tokens_; ++token)
      std::memcpy(&keys_[token * kChannels / 2], qkv + (3 * token + 1) * width_, kChannels * sizeof *qkv);
    for (int64_t token = 0; token < tokens_; token += 2) {
      const uint16_t* value = qkv + (3 * token + 2) * width_;
      const uint16_t* next = token + 1 < tokens_ ? value + 3 * width_ : value;  // whose weight is then 0
      for (int64_t channel = 0; channel < kChannels; ++channel)
        values_[channel * pairs_ + token / 2] = value[channel] | Pair(next[channel]) << 16;
    }
  }

  const int64_t tokens_, width_, pairs_;
  std::vector<Pair> keys_, values_;
  std::vector<Row<float>> scores_;
  std::vector<Row<Pair>> weights_;
};

}  // namespace

// qkv [B, N, 3, heads, 64] and out [B, N, heads, 64], both bf16.
DAOD_EXPORT void self_attention(const void* qkv, void* out, int64_t images, int64_t tokens, int64_t heads,
                                int64_t threads) {
  const int64_t width = heads * kChannels;
#pragma omp parallel num_threads(threads)
  {
    Head head(tokens, width);
#pragma omp for schedule(dynamic)
    for (int64_t task = 0; task < images * heads; ++task) {
      const int64_t image = task / heads, channel = task % heads * kChannels;
      head.attend(static_cast<const uint16_t*>(qkv) + image * tokens * 3 * width + channel,
                  static_cast<uint16_t*>(out) + image * tokens * width + channel);
    }
  }
}
#endif
