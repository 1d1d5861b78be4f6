// What the native solvers work on: a dense block of the quadratic programme
//
//     minimise ½ βᵀQβ − pᵀβ   subject to   lower ≤ β ≤ upper,   each group's Σβ fixed,
//
// with Q = K + diag(ridge). Variable i belongs to row i mod n of K, and takes no part if its bounds
// are equal. The residual is g = p − Qβ, the direction in which the objective improves.

#pragma once

#include "vectorised.h"

#include <cstdint>
#include <limits>
#include <vector>

namespace jaxsvm {

using Vector = std::vector<double>;
template <typename Real> constexpr Real kEpsilon = std::numeric_limits<Real>::epsilon();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kMaxGroups = 2;

// n rows of floats or of doubles. They follow one another, unless `starts` says where each begins.
struct Matrix {
  const void *data;
  bool is_single;
  int n, n_columns = n;
  const int32_t *starts = nullptr;
  bool is_rounded = is_single; // whether the values were computed as floats

  template <typename Function> INLINED auto with_row(int row, Function function) const {
    const int64_t start = starts ? starts[row] : int64_t{row} * n_columns;
    return is_single ? function(static_cast<const float *>(data) + start)
                     : function(static_cast<const double *>(data) + start);
  }
  double at(int row, int column) const {
    return with_row(row, [&](auto values) -> double { return values[column]; });
  }
  double epsilon() const { return is_rounded ? kEpsilon<float> : kEpsilon<double>; }
};

struct Block {
  Matrix K;
  Vector ridge, lower, upper, beta, residual;
  const bool *in_first_group;

  int size() const { return static_cast<int>(beta.size()); }
  int row(int i) const { return i < K.n ? i : i % K.n; }
  int group(int i) const { return in_first_group[i] ? 0 : 1; }
  bool movable(int i) const { return lower[i] < upper[i]; }
  double Q(int i, int j) const { return K.at(row(i), row(j)) + (i == j ? ridge[i] : 0); }
};

// coef · K, at a cost that follows the number of non-zeros in coef.
Vector product(const Matrix &K, const Vector &coef);

// Each of these changes block.beta, and returns the steps that it took.
int smo(Block &block, double target, int max_steps, bool shrinking);
int interior_point(Block &block, double target, int max_steps);
int newton_step(Block &block);

// The terms |(xₖ − zₖ) · scaleₖ|, or their squares, for each row x of X and z of Z.
template <typename Real> struct Pairwise {
  const Real *X, *Z, *scale;
  int n_rows, n_columns, width;
  bool is_squared;
};

// Each pair's sum of terms.
void distances(const Pairwise<float> &pairs, float *result);
void distances(const Pairwise<double> &pairs, double *result);
// Each feature's sum of terms, with a weight for each pair. It is the reverse derivative.
Vector feature_shares(const Pairwise<float> &pairs, const float *weights);
Vector feature_shares(const Pairwise<double> &pairs, const double *weights);

// SciPy's routines, which Python hands over when it loads the library.
struct Lapack {
  void (*dpotrf)(const char *, const int *, double *, const int *, int *);
  void (*dtrtrs)(const char *, const char *, const char *, const int *, const int *, const double *,
                 const int *, double *, const int *, int *);
  void (*dgetrf)(const int *, const int *, double *, const int *, int *, int *);
  void (*dgetrs)(const char *, const int *, const int *, const double *, const int *, const int *,
                 double *, const int *, int *);
};
inline Lapack lapack;

} // namespace jaxsvm
