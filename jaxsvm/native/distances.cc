// L1 and squared L2 distances by direct differences. rows/distances.py has the same in JAX.
//
// Z is taken in panels of a few rows, laid out feature by feature so that one vector holds a
// feature of them all. A few rows of X at a time meet each panel, and their sums stay in registers.

#include "block.h"

#include <algorithm>
#include <cmath>

namespace jaxsvm {
namespace {

constexpr int kRows = 4;
template <typename Real> constexpr int kLanes = 64 / sizeof(Real);

// Calls `meet(i, j, x, panel)` for rows of X from i on and rows of Z from j on. At an edge, the
// last row is repeated.
template <typename Real, typename Meet, typename Finish>
INLINED void walk(const Pairwise<Real> &pairs, Meet meet, Finish finish_panel) {
  const int width = pairs.width, lanes = kLanes<Real>;
  std::vector<Real> panel(size_t(width) * lanes);
  for (int j = 0; j < pairs.n_columns; j += lanes) {
    for (int l = 0; l < lanes; ++l) {
      const Real *z = pairs.Z + size_t(std::min(j + l, pairs.n_columns - 1)) * width;
      for (int k = 0; k < width; ++k) panel[size_t(k) * lanes + l] = z[k];
    }
    for (int i = 0; i < pairs.n_rows; i += kRows) {
      const Real *x[kRows];
      for (int r = 0; r < kRows; ++r)
        x[r] = pairs.X + size_t(std::min(i + r, pairs.n_rows - 1)) * width;
      meet(i, j, x, panel.data());
    }
    finish_panel();
  }
}

template <int Power, typename Real> Real term(Real difference, Real scale) {
  return Power == 1 ? std::abs(difference) * scale : (difference * scale) * (difference * scale);
}

template <int Power, typename Real>
INLINED void fill(const Pairwise<Real> &pairs, Real *distances) {
  constexpr int lanes = kLanes<Real>;
  const auto meet = [&](int i, int j, const Real *const *x, const Real *z) INLINED {
    Real sums[kRows][lanes] = {};
    for (int k = 0; k < pairs.width; ++k, z += lanes) {
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) {
        LANEWISE
        for (int l = 0; l < lanes; ++l) sums[r][l] += term<Power>(x[r][k] - z[l], pairs.scale[k]);
      }
    }
    const int n_lanes = std::min(lanes, pairs.n_columns - j);
    for (int r = 0; r < std::min(kRows, pairs.n_rows - i); ++r) {
      Real *row = distances + size_t(i + r) * pairs.n_columns + j;
      n_lanes == lanes ? std::copy_n(sums[r], lanes, row) : std::copy_n(sums[r], n_lanes, row);
    }
  };
  walk(pairs, meet, [] {});
}

template <int Power, typename Real>
INLINED Vector weigh(const Pairwise<Real> &pairs, const Real *weights) {
  constexpr int lanes = kLanes<Real>;
  // A term that overflows has a weight of 0, and their product must be 0 too.
  const Real most = std::sqrt(std::numeric_limits<Real>::max());
  std::vector<Real> by_lane(size_t(pairs.width) * lanes);
  Vector totals(pairs.width);
  const auto meet = [&](int i, int j, const Real *const *x, const Real *z) INLINED {
    Real own[kRows][lanes] = {}, *__restrict sums = by_lane.data();
    for (int r = 0; r < std::min(kRows, pairs.n_rows - i); ++r)
      std::copy_n(weights + size_t(i + r) * pairs.n_columns + j,
                  std::min(lanes, pairs.n_columns - j), own[r]);
    for (int k = 0; k < pairs.width; ++k, z += lanes, sums += lanes) {
      const Real scale = pairs.scale[k], at[kRows] = {x[0][k], x[1][k], x[2][k], x[3][k]};
      LANEWISE
      for (int l = 0; l < lanes; ++l) {
        Real sum = sums[l];
#pragma GCC unroll 4
        for (int r = 0; r < kRows; ++r) {
          const Real value = term<Power>(at[r] - z[l], scale);
          sum += own[r][l] * (value < most ? value : most);
        }
        sums[l] = sum;
      }
    }
  };
  walk(pairs, meet, [&] {
    for (size_t place = 0; place < by_lane.size(); ++place) totals[place / lanes] += by_lane[place];
    std::fill(by_lane.begin(), by_lane.end(), 0);
  });
  return totals;
}

template <typename Real> void fill_either(const Pairwise<Real> &pairs, Real *result) {
  vectorised([&]() INLINED { pairs.is_squared ? fill<2>(pairs, result) : fill<1>(pairs, result); });
}

template <typename Real> Vector weigh_either(const Pairwise<Real> &pairs, const Real *weights) {
  return vectorised([&]() INLINED {
    return pairs.is_squared ? weigh<2>(pairs, weights) : weigh<1>(pairs, weights);
  });
}

} // namespace

void distances(const Pairwise<float> &pairs, float *result) { fill_either(pairs, result); }
void distances(const Pairwise<double> &pairs, double *result) { fill_either(pairs, result); }

Vector feature_shares(const Pairwise<float> &pairs, const float *weights) {
  return weigh_either(pairs, weights);
}

Vector feature_shares(const Pairwise<double> &pairs, const double *weights) {
  return weigh_either(pairs, weights);
}

} // namespace jaxsvm
