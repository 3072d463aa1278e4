// Winograd's F(4×4, 3×3) (Lavin and Gray, 2016): a tile's outputs are Aᵀ[(G w Gᵀ) ⊙ (Bᵀ x B)]A.
#pragma once

#include "common/cpu.h"

namespace winograd {

constexpr int kTile = 4, kPatch = 6, kPoints = kPatch * kPatch;

struct Input {  // Bᵀ
  static constexpr int kRows = kPatch, kColumns = kPatch;
  static constexpr float kMatrix[kRows][kColumns] = {{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0},
                                                     {0, 4, -4, -1, 1, 0}, {0, -2, -1, 2, 1, 0},
                                                     {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};
  static constexpr float at(int row, int column) { return kMatrix[row][column]; }
};

struct Kernel {  // G
  static constexpr int kRows = kPatch, kColumns = 3;
  static constexpr float kMatrix[kRows][kColumns] = {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4},
                                                     {1, 2, 4}, {1, -2, 4},   {0, 0, 24}};
  static constexpr float at(int row, int column) { return kMatrix[row][column] / 24; }
};

struct Output {  // Aᵀ
  static constexpr int kRows = kTile, kColumns = kPatch;
  static constexpr float kMatrix[kRows][kColumns] = {
      {1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}};
  static constexpr float at(int row, int column) { return kMatrix[row][column]; }
};

// A gradient runs back through a transform's transpose.
template <typename M>
struct Transposed {
  static constexpr int kRows = M::kColumns, kColumns = M::kRows;
  static constexpr float at(int row, int column) { return M::at(column, row); }
};

// M x, for each of `Count` columns x, stored as rows. Unrolled, so that the matrix's zeros cost nothing.
template <typename M, int Count, typename Vector>
DAOD_INLINE void multiply_and_transpose(const Vector (&in)[M::kColumns][Count], Vector (&out)[Count][M::kRows]) {
#pragma GCC unroll 6
  for (int column = 0; column < Count; ++column)
#pragma GCC unroll 6
    for (int row = 0; row < M::kRows; ++row) {
      Vector sum = -Vector{};  // adding to minus zero is optimised away
#pragma GCC unroll 6
      for (int k = 0; k < M::kColumns; ++k)
        if (M::at(row, k) != 0) sum += M::at(row, k) * in[k][column];
      out[column][row] = sum;
    }
}

// out = M in Mᵀ, for one channel in each lane.
template <typename M, typename Vector>
DAOD_INLINE void transform(const Vector (&in)[M::kColumns][M::kColumns], Vector (&out)[M::kRows][M::kRows]) {
  Vector half[M::kColumns][M::kRows];
  multiply_and_transpose<M>(in, half);
  multiply_and_transpose<M>(half, out);
}

}  // namespace winograd
