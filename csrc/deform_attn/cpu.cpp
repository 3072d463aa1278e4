// Multi-scale deformable attention on the CPU, in float and double.
#include <algorithm>
#include <cmath>
#include <vector>

#include "common/cpu.h"

namespace {

struct Sizes {
  const int64_t* shapes;  // [levels, 2]: height and width
  int64_t batch, cells, heads, channels, queries, levels, points;
  int64_t cell_stride, head_stride;  // of the values, in elements
};

// Turns one query's locations into bilinear taps, all samples at once so that the loop vectorises.
template <typename T>
struct Taps {
  int count;
  std::vector<int> height, width, start;
  std::vector<int> cell;  // [4, count]; -1 outside the map
  std::vector<T> right, down, weight;

  explicit Taps(const Sizes& s)
      : count(s.levels * s.points), cell(4 * count), right(count), down(count), weight(count) {
    for (int64_t level = 0, first = 0; level < s.levels; ++level) {
      height.insert(height.end(), s.points, s.shapes[2 * level]);
      width.insert(width.end(), s.points, s.shapes[2 * level + 1]);
      start.insert(start.end(), s.points, first);
      first += s.shapes[2 * level] * s.shapes[2 * level + 1];
    }
  }

  DAOD_INLINE void place(const T* locations, const T* weights) {
    const int n = count, *heights = height.data(), *widths = width.data(), *starts = start.data();
    int* cells = cell.data();
    T *rights = right.data(), *downs = down.data(), *kept = weight.data();
#pragma omp simd
    for (int i = 0; i < n; ++i) {
      const int h = heights[i], w = widths[i];
      const T raw_x = locations[2 * i] * w - T(0.5), raw_y = locations[2 * i + 1] * h - T(0.5);
      const bool near = (raw_x >= -1) & (raw_x < w) & (raw_y >= -1) & (raw_y < h);  // false for NaN
      const T x = near ? raw_x : T(-2), y = near ? raw_y : T(-2), given = weights[i];
      const int x0 = int(x) - (x < int(x)), y0 = int(y) - (y < int(y)), corner = starts[i] + y0 * w + x0;
      const bool has_left = x0 >= 0, has_top = y0 >= 0;
      const bool has_right = near & (x0 + 1 < w), has_bottom = near & (y0 + 1 < h);
      cells[i] = has_top & has_left ? corner : -1;
      cells[n + i] = has_top & has_right ? corner + 1 : -1;
      cells[2 * n + i] = has_bottom & has_left ? corner + w : -1;
      cells[3 * n + i] = has_bottom & has_right ? corner + w + 1 : -1;
      rights[i] = x - x0;
      downs[i] = y - y0;
      kept[i] = near ? given : T(0);
    }
  }

  // The four corners' rows in `map`; those outside it get `spare`, which keeps the loops branch-free.
  template <typename P>
  DAOD_INLINE void rows(int i, P* map, int64_t stride, P* spare, P* (&found)[4]) const {
    for (int k = 0; k < 4; ++k) found[k] = cell[k * count + i] < 0 ? spare : map + cell[k * count + i] * stride;
  }
};

// N channels at a time, at any alignment.
template <typename T, int N>
struct Lanes {
  typedef T Vector __attribute__((vector_size(N * sizeof(T)), aligned(sizeof(T)), may_alias));
  static DAOD_INLINE Vector& at(const T* pointer) { return *(Vector*)pointer; }
  static DAOD_INLINE T sum(const Vector& vector) {
    T parts[N];
    for (int i = 0; i < N; ++i) parts[i] = vector[i];
    for (int half = N / 2; half; half /= 2)
      for (int i = 0; i < half; ++i) parts[i] += parts[i + half];
    return parts[0];
  }
};

template <typename T>
struct Tensors {
  const T *value, *locations, *weights;
  T* output;  // in the backward pass, the output's gradient
  T *grad_value, *grad_locations, *grad_weights;
};

// Queries [first, last) of one head of one image.
template <typename T, int N, bool backward>
DAOD_VECTORISED void attend(const Tensors<T>& t, const Sizes& s, int64_t image, int64_t head, int64_t first,
                            int64_t last) {
  using L = Lanes<T, N>;
  using Vector = typename L::Vector;
  const int64_t channels = s.channels, stride = s.cell_stride;
  const int64_t map = image * s.cells * s.heads * channels + head * s.head_stride;
  Taps<T> taps(s);
  const std::vector<T> zeros(channels);
  std::vector<T> discarded(channels);
  for (int64_t query = first; query < last; ++query) {
    const int64_t row = (image * s.queries + query) * s.heads + head, sample = row * taps.count;
    // One head's rows lie too far apart for the hardware to fetch them ahead.
    const int64_t ahead = query + 2 < last ? 2 * s.heads * taps.count : 0;
    for (int i = 0; i < 2 * taps.count; i += 16) __builtin_prefetch(t.locations + 2 * (sample + ahead) + i);
    __builtin_prefetch(t.weights + sample + ahead);
    taps.place(t.locations + 2 * sample, t.weights + sample);
    T* output = t.output + row * channels;
    if (!backward) std::fill_n(output, channels, T(0));
    for (int i = 0; i < taps.count; ++i) {
      const T right = taps.right[i], down = taps.down[i], weight = taps.weight[i];
      const T share[4] = {(1 - down) * (1 - right), (1 - down) * right, down * (1 - right), down * right};
      const T* v[4];
      taps.rows(i, t.value + map, stride, zeros.data(), v);
      if constexpr (!backward) {
        for (int64_t c = 0; c < channels; c += N)
          L::at(output + c) += weight * ((share[0] * L::at(v[0] + c) + share[1] * L::at(v[1] + c)) +
                                         (share[2] * L::at(v[2] + c) + share[3] * L::at(v[3] + c)));
      } else {
        T* grad_v[4];
        taps.rows(i, t.grad_value + map, stride, discarded.data(), grad_v);
        Vector dots[4] = {};
        for (int64_t c = 0; c < channels; c += N) {
          const Vector gradient = L::at(output + c);
          for (int k = 0; k < 4; ++k) {
            dots[k] += gradient * L::at(v[k] + c);
            L::at(grad_v[k] + c) += (weight * share[k]) * gradient;
          }
        }
        const Vector top = dots[0] + right * (dots[1] - dots[0]), bottom = dots[2] + right * (dots[3] - dots[2]);
        const Vector along_x = (1 - down) * (dots[1] - dots[0]) + down * (dots[3] - dots[2]);
        t.grad_weights[sample + i] = L::sum(top + down * (bottom - top));
        t.grad_locations[2 * (sample + i)] = weight * taps.width[i] * L::sum(along_x);
        t.grad_locations[2 * (sample + i) + 1] = weight * taps.height[i] * L::sum(bottom - top);
      }
    }
  }
}

template <typename T, bool backward>
void run(const Tensors<T>& t, const Sizes& s, int threads) {
  const auto kernel = s.channels % 8 == 0   ? attend<T, 8, backward>
                      : s.channels % 4 == 0 ? attend<T, 4, backward>
                                            : attend<T, 1, backward>;
  // In the backward pass one thread owns a head's whole map: no atomics, and a fixed order of sums.
  const int64_t span = backward ? s.queries : 512, spans = (s.queries + span - 1) / span;
#pragma omp parallel for num_threads(threads) schedule(static)
  for (int64_t task = 0; task < s.batch * s.heads * spans; ++task) {
    const int64_t map = task / spans, first = task % spans * span;
    kernel(t, s, map / s.heads, map % s.heads, first, std::min(first + span, s.queries));
  }
}

template <typename T>
void dispatch(void* const (&p)[7], const Sizes& s, int threads) {
  const Tensors<T> t{(T*)p[0], (T*)p[1], (T*)p[2], (T*)p[3], (T*)p[4], (T*)p[5], (T*)p[6]};
  t.grad_value ? run<T, true>(t, s, threads) : run<T, false>(t, s, threads);
}

}  // namespace

// Forward if grad_value is null. Otherwise `output` is the output's gradient, and grad_value, laid out
// like value, must start at zero. No size may be zero.
DAOD_EXPORT void deform_attn(void* value, void* locations, void* weights, void* output, void* grad_value,
                             void* grad_locations, void* grad_weights, const int64_t* shapes, int64_t batch,
                             int64_t cells, int64_t heads, int64_t channels, int64_t queries, int64_t levels,
                             int64_t points, int64_t cell_stride, int64_t head_stride, int64_t is_double,
                             int64_t threads) {
  void* const pointers[] = {value, locations, weights, output, grad_value, grad_locations, grad_weights};
  const Sizes sizes{shapes, batch, cells, heads, channels, queries, levels, points, cell_stride, head_stride};
  is_double ? dispatch<double>(pointers, sizes, threads) : dispatch<float>(pointers, sizes, threads);
}
