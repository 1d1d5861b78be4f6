// Sequential minimal optimisation, with the second-order choice of Fan, Chen and Lin (2005) and
// shrinking. solvers/smo_steps.py is the same method in JAX.
//
// A pass copies the variables that are near violating into compact arrays, takes steps on those,
// and then brings the whole residual up to date in double precision.

#include "block.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>

namespace jaxsvm {
namespace {

// A pass ends when its violation has fallen by this factor, or after so many steps a variable.
constexpr double kReduction = 0.1;
constexpr int kStepsPerVariable = 16;
// A variable sits out a pass when it is this share of the violation clear of violating.
constexpr double kShrinkMargin = 0.7;
// Each group is padded to whole vectors.
constexpr int kLanes = 16;
// Floats would save so few variables no time, and leave 0.24999998 where the answer is 0.25.
constexpr int kFewVariables = 128;
// The most numbers that a pass keeps of Q's rows.
constexpr int kCacheSize = 1 << 22;

// Optimality means floor ≤ ceiling in each group: the bias must lie between them.
struct BiasBounds {
  double floor[kMaxGroups] = {-kInfinity, -kInfinity};
  double ceiling[kMaxGroups] = {kInfinity, kInfinity};

  explicit BiasBounds(const Block &block) {
    for (int i = 0; i < block.size(); ++i) {
      const int g = block.group(i);
      floor[g] = std::max(floor[g], block.beta[i] < block.upper[i] ? block.residual[i] : floor[g]);
      ceiling[g] =
          std::min(ceiling[g], block.beta[i] > block.lower[i] ? block.residual[i] : ceiling[g]);
    }
  }
  double violation() const { return std::max(floor[0] - ceiling[0], floor[1] - ceiling[1]); }
  double middle(int g) const {
    return std::isfinite(floor[g] + ceiling[g]) ? (floor[g] + ceiling[g]) / 2 : 0;
  }
};

// An integer that sorts as the float does, so that the compiler can vectorise a maximum.
int32_t sortable(float value) {
  int32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits ^ ((bits >> 31) & INT32_MAX);
}

// The largest that is at most `value`. Dividing by it rounds nothing.
double power_of_two(double value) { return std::exp2(std::logb(value)); }

// Real is the precision of the steps. The residual is held in units of the first violation, and Q
// in units of its largest diagonal entry, so that floats have the range for any problem.
template <typename Real> class Pass {
public:
  int steps = 0;
  bool is_whole = true;    // no variable was shrunk
  bool converged = false;  // on the variables that it has
  bool too_coarse = false; // the rounding of Q to Real had grown as large as the violation

  Pass(Block &block, const BiasBounds &bounds, double margin)
      : block(block), residual_unit(power_of_two(bounds.violation())), start(block.beta) {
    for (int g = 0; g < kMaxGroups; ++g) {
      const double middle = bounds.middle(g), reach = margin * bounds.violation();
      for (int i = 0; i < block.size(); ++i) {
        if (!block.movable(i) || block.group(i) != g) continue;
        const double excess = block.residual[i] - middle;
        const bool is_near = (block.beta[i] < block.upper[i] && excess >= -reach) ||
                             (block.beta[i] > block.lower[i] && excess <= reach);
        is_whole &= is_near;
        if (is_near) add(i, excess);
      }
      const int end = size();
      while (size() % kLanes) add(variables.back(), 0);
      for (int k = first[g]; k < end; ++k) mark_bounds(k);
      first[g + 1] = size();
    }
    Q_unit = power_of_two(Q_unit);
    for (int i : variables) diagonal.push_back(Real(block.Q(i, i) / Q_unit));
    while (index_mask < size()) index_mask = 2 * index_mask + 1;
    capacity = std::max(std::min(size() + kMaxGroups, kCacheSize / size()), kMaxGroups + 1);
    cache.reset(new Real[size_t(capacity) * size()]);
    cached.assign(size(), nullptr);
  }

  int size() const { return static_cast<int>(variables.size()); }

  INLINED void run(double target, int max_steps) {
    const bool rounds_Q = kEpsilon<Real> > block.K.epsilon();
    const Real *row_i = diagonal.data(), *row_j = row_i;
    for (Real length = 0; steps < max_steps && n_cached + kMaxGroups < capacity; ++steps) {
      Pair best;
      double violation = 0;
      for (int g = 0; g < kMaxGroups; ++g) {
        if (first[g] == first[g + 1]) continue;
        const Pair pair = choose_partner(g, update_and_choose(g, length, row_i, row_j));
        violation = std::max(violation, pair.violation * residual_unit);
        if (pair.violation > 0 && pair.gain >= best.gain) best = pair;
      }
      converged = violation <= target;
      too_coarse = rounds_Q && kEpsilon<Real> * Q_unit * std::sqrt(distance_squared) > violation;
      if (converged || too_coarse) return;
      row_i = row(best.i), row_j = row(best.j);
      length = Real(step(best.i, best.j) * Q_unit / residual_unit);
    }
  }

  void update_whole_residual() const {
    Vector change(block.K.n);
    for (int i = 0; i < block.size(); ++i) change[block.row(i)] += block.beta[i] - start[i];
    const Vector fall = product(block.K, change);
    for (int i = 0; i < block.size(); ++i)
      block.residual[i] -= fall[block.row(i)] + block.ridge[i] * (block.beta[i] - start[i]);
  }

private:
  struct Pair {
    int i = 0, j = 0;
    int32_t gain = 0;
    float violation = 0;
  };
  static constexpr Real kBarred = -std::numeric_limits<Real>::infinity();

  Block &block;
  const double residual_unit;
  const Vector start;
  double Q_unit = 1e-100, distance_squared = 0;
  std::vector<int> variables, K_rows;
  int first[kMaxGroups + 1] = {}; // where each group begins in `variables`
  Real centre[kMaxGroups] = {};
  std::vector<Real> residual, diagonal;
  std::vector<Real> may_rise, may_fall; // 0 or kBarred, to be added to a score
  int32_t index_mask = 0;               // the bits of a score that carry its index instead
  std::unique_ptr<Real[]> cache;
  std::vector<const Real *> cached;
  int capacity = 0, n_cached = 0;

  void add(int i, double excess) {
    variables.push_back(i), K_rows.push_back(block.row(i));
    residual.push_back(Real(excess / residual_unit));
    may_rise.push_back(kBarred), may_fall.push_back(kBarred);
    Q_unit = std::max(Q_unit, std::abs(block.Q(i, i)));
  }

  void mark_bounds(int k) {
    const int i = variables[k];
    may_rise[k] = block.beta[i] < block.upper[i] ? 0 : kBarred;
    may_fall[k] = block.beta[i] > block.lower[i] ? 0 : kBarred;
  }

  INLINED const Real *row(int k) {
    if (cached[k]) return cached[k];
    Real *copy = &cache[size_t(n_cached++) * size()];
    block.K.with_row(K_rows[k],
                     [copy, at = K_rows.data(), n = size(), by = 1 / Q_unit](auto K) INLINED {
                       for (int l = 0; l < n; ++l) copy[l] = Real(K[at[l]] * by);
                     });
    copy[k] = diagonal[k];
    return cached[k] = copy;
  }

  // Apply the last step to a group's residual, and find its largest entry where β can rise.
  INLINED int update_and_choose(int g, Real length, const Real *row_i, const Real *row_j) {
    Real *__restrict values = residual.data();
    const Real *__restrict allowed = may_rise.data(), shift = centre[g];
    const int32_t mask = index_mask;
    int32_t best = INT32_MIN;
    for (int k = first[g], end = first[g + 1]; k < end; ++k) {
      values[k] -= length * (row_i[k] - row_j[k]) + shift;
      best = std::max(best, (sortable(float(values[k] + allowed[k])) & ~mask) | k);
    }
    // Only differences matter, and scores are most precise near zero.
    centre[g] = may_rise[best & mask] == 0 ? values[best & mask] : 0;
    return best & mask;
  }

  // The j whose fall, as βᵢ rises, gains most: slope² / curvature.
  INLINED Pair choose_partner(int g, int i) {
    if (may_rise[i] != 0) return {};
    const Real *row_i = row(i), floor = residual[i], own = diagonal[i];
    int32_t best = 0, steepest = 0;
    for (int k = first[g]; k < first[g + 1]; ++k) {
      const float slope = std::max(0.0f, float(floor - residual[k] + may_fall[k]));
      const float curvature = std::max(1e-14f, float(own + diagonal[k] - 2 * row_i[k]));
      best = std::max(best, (sortable(slope * slope / curvature) & ~index_mask) | k);
      steepest = std::max(steepest, sortable(slope));
    }
    Pair pair{i, best & index_mask, best, 0};
    if (best > index_mask) std::memcpy(&pair.violation, &steepest, sizeof steepest);
    return pair;
  }

  // Raise one variable and lower the other, to the minimum on that line or the first bound.
  double step(int rising, int falling) {
    const int i = variables[rising], j = variables[falling];
    double &beta_i = block.beta[i], &beta_j = block.beta[j];
    // With no curvature, or less than none, the step runs to a bound.
    const double curvature =
        std::max(block.K.epsilon() * Q_unit, block.Q(i, i) + block.Q(j, j) - 2 * block.Q(i, j));
    const double slope = (residual[rising] - residual[falling]) * residual_unit;
    const double room_i = block.upper[i] - beta_i, room_j = beta_j - block.lower[j];
    const double length = std::min({slope / curvature, room_i, room_j});
    distance_squared += 2 * length * (beta_i - start[i] - beta_j + start[j] + length);
    // A variable that reaches its bound takes the bound's own value, free of rounding.
    beta_i = length == room_i ? block.upper[i] : beta_i + length;
    beta_j = length == room_j ? block.lower[j] : beta_j - length;
    mark_bounds(rising), mark_bounds(falling);
    return length;
  }
};

// A few rows at a time, added with Kahan's compensation: a plain sum would err by more than the
// certificate allows for.
INLINED inline Vector add_rows(const Matrix &K, const Vector &coef) {
  constexpr int kRows = 8;
  std::vector<int> used;
  for (int i = 0; i < K.n; ++i)
    if (coef[i] != 0) used.push_back(i);
  Vector total(K.n_columns), errors(K.n_columns);
  if (used.empty()) return total;
  K.with_row(used[0], [&, n = K.n_columns](auto first_row) INLINED {
    double *__restrict sum = total.data(), *__restrict error = errors.data();
    for (size_t first = 0; first < used.size(); first += kRows) {
      using Row = decltype(first_row);
      Row rows[kRows];
      double weights[kRows];
      for (size_t r = 0; r < kRows; ++r) {
        const int i = used[std::min(first + r, used.size() - 1)];
        rows[r] = Row(K.with_row(i, [](const void *row) { return row; }));
        weights[r] = first + r < used.size() ? coef[i] : 0;
      }
      LANEWISE
      for (int k = 0; k < n; ++k) {
        double term = -error[k];
        for (int r = 0; r < kRows; ++r) term += weights[r] * rows[r][k];
        const double next = sum[k] + term;
        error[k] = (next - sum[k]) - term, sum[k] = next;
      }
    }
  });
  return total;
}

INLINED inline int take_passes(Block &block, double target, int max_steps, bool shrinking) {
  int steps = 0;
  int n_movable = 0;
  for (int i = 0; i < block.size(); ++i) n_movable += block.movable(i);
  bool in_floats = n_movable > kFewVariables, going = true;
  while (going && steps < max_steps) {
    const BiasBounds bounds(block);
    const double violation = bounds.violation(), margin = shrinking ? kShrinkMargin : kInfinity;
    if (!(violation > std::max(target, 0.0) && violation < kInfinity)) break;
    const double aim = std::max(target, kReduction * violation);

    const auto take = [&](auto pass) INLINED {
      pass.run(aim, std::min(max_steps - steps, kStepsPerVariable * pass.size()));
      steps += pass.steps;
      // Floats are twice as fast, unless they need a new pass every few steps.
      if (pass.too_coarse && pass.steps < pass.size()) in_floats = false;
      const bool is_done = pass.converged && pass.is_whole && aim == target && block.K.is_rounded;
      going = pass.steps > 0 && !is_done && steps < max_steps;
      if (going) pass.update_whole_residual();
    };
    in_floats ? take(Pass<float>(block, bounds, margin))
              : take(Pass<double>(block, bounds, margin));
  }
  return steps;
}

} // namespace

Vector product(const Matrix &K, const Vector &coef) {
  return vectorised([&]() INLINED { return add_rows(K, coef); });
}

int smo(Block &block, double target, int max_steps, bool shrinking) {
  return vectorised([&]() INLINED { return take_passes(block, target, max_steps, shrinking); });
}

} // namespace jaxsvm
