// Factorisations of the movable variables' part of Q, whose size is known only at run time.
// solvers/bordered.py and solvers/interior_point.py are the same methods in JAX.

#include "block.h"

#include <algorithm>
#include <cmath>
#include <valarray>

namespace jaxsvm {
namespace {

using Values = std::valarray<double>;
constexpr int kOne = 1;
constexpr int kRefinements = 3;
// How much of the way to the boundary an interior-point step may go.
constexpr double kStepFraction = 0.995;
// The deepest start, in steps of the size that the residual calls for: in a box, and otherwise.
constexpr double kBoxDepth = 3e10, kOpenDepth = 1e3;

// The block without its pinned variables.
struct Dense {
  std::vector<int> variables;
  int m = 0;
  Vector Q;
  Values residual, diagonal;
  Values ridge;                // just above the rounding in Q's eigenvalues
  std::vector<Values> members; // for each group that has any, 1 or 0 for each variable

  explicit Dense(const Block &block) {
    for (int i = 0; i < block.size(); ++i)
      if (block.movable(i)) variables.push_back(i);
    m = static_cast<int>(variables.size());
    if (m == 0) return;
    Q.reserve(size_t(m) * m);
    for (int i : variables)
      for (int j : variables) Q.push_back(block.Q(i, j));
    residual = each([&](int i) { return block.residual[i]; });
    diagonal = each([&](int i) { return std::abs(block.Q(i, i)); });
    const double eps = block.K.epsilon(), scale = diagonal.max() > 0 ? diagonal.max() : 1;
    ridge = 4 * eps * std::sqrt(m) * (diagonal + std::sqrt(eps) * scale);
    for (int g = 0; g < kMaxGroups; ++g)
      if (Values marks = each([&](int i) { return block.group(i) == g; }); marks.sum() > 0)
        members.push_back(marks);
  }

  template <typename Function> Values each(Function function) const {
    Values values(m);
    std::transform(variables.begin(), variables.end(), std::begin(values), function);
    return values;
  }
  Values times(const Values &x) const {
    return Values(product({Q.data(), false, m}, Vector(std::begin(x), std::end(x))).data(), m);
  }
};

// Two rows for each variable: above its lower bound, and below its upper.
struct Point {
  Values beta, bias, slack[2], multiplier[2];
};
constexpr double kSign[2] = {1, -1}; // how each slack changes with β

class InteriorPoint {
public:
  InteriorPoint(const Block &block, const Dense &dense, double target)
      : dense(dense), m(dense.m), origin(dense.each([&](int i) { return block.beta[i]; })),
        bound{dense.each([&](int i) { return block.lower[i]; }),
              dense.each([&](int i) { return block.upper[i]; })},
        diagonal(dense.diagonal + dense.ridge), point{origin, Values(0.0, m), {}, {}} {
    for (const Values &members : dense.members)
      point.bias += members * ((members * dense.residual).sum() / members.sum());
    point.beta = 0;
    double force = std::max(std::abs(excess()).max(), target);
    // Variables fall fast and rise slowly, so start mid-box if precision allows.
    Values depth(m);
    for (int k = 0; k < m; ++k) {
      const double width = bound[1][k] - bound[0][k];
      const double reach = std::isfinite(width) ? kBoxDepth : kOpenDepth;
      depth[k] = std::min(width / 2, force / diagonal.max() * reach);
      const int side = std::abs(bound[0][k]) > std::abs(bound[1][k]);
      point.beta[k] = bound[side][k] + kSign[side] * depth[k];
    }
    force = std::max(force, std::abs(excess()).sum() / m);
    for (int side : {0, 1}) {
      exists[side] = bound[side].apply([](double value) -> double { return std::isfinite(value); });
      point.slack[side] = kSign[side] * (point.beta - bound[side]);
      point.slack[side][exists[side] == 0.0] = 1;
      point.multiplier[side] = exists[side] * force * depth / point.slack[side];
    }
  }

  // Mehrotra's predictor and corrector. Returns how far the residual may still be from optimal.
  double step() {
    if (!factorise()) return 0;
    const Values excesses = excess(), none[2] = {Values(0.0, m), Values(0.0, m)};
    const Point predictor = direction(excesses, none);
    const double gap = mean_gap(point);
    const double centring = std::pow(mean_gap(advance(predictor)) / gap, 3);
    Values gaps[2];
    for (int side : {0, 1})
      gaps[side] =
          exists[side] * (centring * gap - predictor.slack[side] * predictor.multiplier[side]);
    const Point corrector = direction(excesses, gaps), next = advance(corrector);
    if (!std::isfinite(next.beta.sum() + mean_gap(next))) return 0;

    const double unbalanced = std::abs(excesses + point.multiplier[0] - point.multiplier[1]).max() *
                              (1 - longest_step(corrector));
    point = next;
    // Snapping to the bounds will change the residual by about this much.
    double undecided = 0;
    for (int side : {0, 1})
      for (int k = 0; k < m; ++k)
        undecided += std::min(point.slack[side][k] * diagonal[k], point.multiplier[side][k]);
    return std::max(unbalanced, undecided);
  }

  double rounding() const {
    return kEpsilon<double> * std::sqrt(std::pow(diagonal * point.beta, 2.0).sum());
  }

  // Snaps to the nearer bound where its multiplier outweighs its slack.
  double snapped(int k) const {
    const int side = point.beta[k] - bound[0][k] > bound[1][k] - point.beta[k];
    const bool is_held = point.slack[side][k] * diagonal[k] < point.multiplier[side][k];
    return is_held ? bound[side][k] : point.beta[k];
  }

private:
  const Dense &dense;
  const int m;
  const Values origin, bound[2], diagonal;
  Values exists[2];
  Point point;
  Vector factor;
  // For each group, the move that its bias causes, and the weights that measure its sum.
  std::vector<Values> responses, constraints;

  Values excess() const { return dense.residual - dense.times(point.beta - origin) - point.bias; }

  double mean_gap(const Point &at) const {
    return (at.slack[0] * at.multiplier[0] + at.slack[1] * at.multiplier[1]).sum() /
           (exists[0] + exists[1]).sum();
  }

  // Of Q + Σ multiplier / slack. It fails once rounding makes that indefinite.
  bool factorise() {
    const Values shift =
        point.multiplier[0] / point.slack[0] + point.multiplier[1] / point.slack[1] + dense.ridge;
    factor = dense.Q;
    for (int k = 0; k < m; ++k) factor[size_t(k) * m + k] += shift[k];
    int failed;
    lapack.dpotrf("L", &m, factor.data(), &m, &failed);
    if (failed) return false;
    responses.clear(), constraints = dense.members;
    // Groups are coupled through Q. Gram-Schmidt lets their sums be restored one after the other.
    if (constraints.size() == 2) {
      const Values first = solve(constraints[0]);
      constraints[1] -= (first * constraints[1]).sum() / (first * constraints[0]).sum() * //
                        constraints[0];
    }
    for (const Values &constraint : constraints) responses.push_back(solve(constraint));
    return true;
  }

  Values solve(Values right) const {
    int failed;
    // For one vector, this takes a third of the time of dpotrs.
    for (const char *transposed : {"N", "T"})
      lapack.dtrtrs("L", transposed, "N", &m, &kOne, factor.data(), &m, &right[0], &m, &failed);
    return right;
  }

  // Newton's direction towards slack · multiplier = gaps, with each group's sum as at the origin.
  Point direction(const Values &excesses, const Values (&gaps)[2]) const {
    const Values right = excesses + gaps[0] / point.slack[0] - gaps[1] / point.slack[1];
    Point move{solve(right), Values(0.0, m), {}, {}};
    for (size_t g = 0; g < constraints.size(); ++g) {
      const double surplus = (constraints[g] * (point.beta - origin + move.beta)).sum();
      const double bias = surplus / (constraints[g] * responses[g]).sum();
      move.beta -= bias * responses[g], move.bias += bias * constraints[g];
    }
    for (int side : {0, 1}) {
      const Values &multiplier = point.multiplier[side];
      move.slack[side] = kSign[side] * exists[side] * move.beta;
      move.multiplier[side] =
          (gaps[side] - multiplier * move.slack[side]) / point.slack[side] - multiplier;
    }
    return move;
  }

  double longest_step(const Point &move) const {
    double shrinkage = kStepFraction;
    for (int side : {0, 1})
      for (int k = 0; k < m; ++k)
        if (exists[side][k] != 0)
          shrinkage = std::max({shrinkage, -move.slack[side][k] / point.slack[side][k],
                                -move.multiplier[side][k] / point.multiplier[side][k]});
    return kStepFraction / shrinkage;
  }

  Point advance(const Point &move) const {
    const double length = longest_step(move);
    Point next = point;
    next.beta += length * move.beta, next.bias += length * move.bias;
    for (int side : {0, 1}) {
      next.slack[side] += length * move.slack[side];
      next.multiplier[side] += length * move.multiplier[side];
    }
    return next;
  }
};

} // namespace

// The minimiser, exactly on the bounds that hold. That leaves the sums a little off.
int interior_point(Block &block, double target, int max_steps) {
  const Dense dense(block);
  if (dense.m == 0) return 0;
  InteriorPoint method(block, dense, target);
  int steps = 1;
  while (method.step() > std::max(0.1 * target, method.rounding()) && steps < max_steps) ++steps;
  for (int k = 0; k < dense.m; ++k) block.beta[dense.variables[k]] = method.snapped(k);
  return steps;
}

// Sets β to the x of Qx + Eᵀb = g, Ex = 0, where E marks each group's movable variables. The ridge
// makes a singular system solvable, and refinement removes its error.
int newton_step(Block &block) {
  const Dense dense(block);
  const int m = dense.m, n = m + static_cast<int>(dense.members.size());
  std::fill(block.beta.begin(), block.beta.end(), 0);
  if (m == 0) return 0;
  Vector system(size_t(n) * n);
  for (int k = 0; k < m; ++k) {
    std::copy_n(&dense.Q[size_t(k) * m], m, &system[size_t(k) * n]);
    for (int g = m; g < n; ++g)
      system[size_t(k) * n + g] = system[size_t(g) * n + k] = dense.members[g - m][k];
  }
  Vector factors = system, solution(n);
  for (int k = 0; k < m; ++k) factors[size_t(k) * n + k] += dense.ridge[k];
  std::vector<int> pivots(n);
  int failed;
  // LU rather than Cholesky, because the border and some kernels are indefinite.
  lapack.dgetrf(&n, &n, factors.data(), &n, pivots.data(), &failed);
  for (int round = 0; round <= kRefinements; ++round) {
    Vector error = product({system.data(), false, n}, solution);
    for (int k = 0; k < n; ++k) error[k] = (k < m ? dense.residual[k] : 0) - error[k];
    lapack.dgetrs("N", &n, &kOne, factors.data(), &n, pivots.data(), error.data(), &n, &failed);
    for (int k = 0; k < n; ++k) solution[k] += error[k];
  }
  for (int k = 0; k < m; ++k) block.beta[dense.variables[k]] = solution[k];
  return 1;
}

} // namespace jaxsvm
