// The native operations, as NumPy and XLA call them. The solvers each take a batch of problems, in
// either precision. native/__init__.py describes the arguments.

#include "block.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <future>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

#include "xla/ffi/api/ffi.h"

namespace jaxsvm {
namespace {

namespace ffi = xla::ffi;

// A contiguous array. Python passes a row of four integers for each.
struct Array {
  int64_t address, size, last_dimension;
  int64_t type; // 'f' for float32, 'd' for float64, 'i' for int32 and '?' for bool
};
using Reals = Array;
using Integers = Array;
using Flags = Array;

void require(bool holds, const char *message = "the arrays' sizes do not match") {
  if (!holds) throw std::invalid_argument(message);
}

template <typename Number> constexpr char kType = '?';
template <> constexpr char kType<float> = 'f';
template <> constexpr char kType<double> = 'd';
template <> constexpr char kType<int32_t> = 'i';

// The `number`-th run of `size` entries.
template <typename Number> Number *part(Array array, size_t number, size_t size) {
  require(array.type == kType<Number>, "expected float32 or float64 values, and int32 counts");
  require((number + 1) * size <= size_t(array.size));
  return reinterpret_cast<Number *>(array.address) + number * size;
}

// Calls `function` with such a run, in the precision that it has.
template <typename Function>
auto with_values(Reals array, size_t number, size_t size, Function function) {
  return array.type == 'f' ? function(part<float>(array, number, size))
                           : function(part<double>(array, number, size));
}

Vector read(Reals array, size_t problem, size_t size) {
  return with_values(array, problem, size,
                     [&](auto values) { return Vector(values, values + size); });
}

void write(const Vector &values, Reals array, size_t problem) {
  with_values(array, problem, values.size(),
              [&](auto to) { std::copy(values.begin(), values.end(), to); });
}

int last_dimension(Array array) {
  require(array.last_dimension > 0 && array.size > 0);
  return static_cast<int>(array.last_dimension);
}

// Where each problem's kernel values are.
struct Layout {
  Reals values;
  Integers starts, widths;

  bool is_whole() const { return widths.size == 0; }

  Matrix whole(int problem) const {
    const size_t n = last_dimension(values);
    const int number = *part<int32_t>(starts, problem, 1);
    require(number >= 0);
    return with_values(values, number, n * n, [&](auto data) {
      return Matrix{data, sizeof *data == sizeof(float), static_cast<int>(n)};
    });
  }

  // The columns of one side, in the rows that are `used`.
  template <typename Used> Matrix side(int problem, int which, Used used) const {
    const int n = last_dimension(starts), *width = part<int32_t>(widths, problem, 2);
    require(width[0] >= 0 && width[1] >= 0 && int64_t{width[0]} + width[1] <= n);
    const int32_t *start = part<int32_t>(starts, 2 * problem + which, n);
    for (int i = 0; i < n; ++i)
      require(!used(i) || (start[i] >= 0 && size_t(start[i]) + width[which] <= size_t(values.size)),
              "a row that is needed is missing");
    return with_values(values, 0, 0, [&](auto data) {
      return Matrix{data, sizeof *data == sizeof(float), n, width[which], start};
    });
  }
};

// Threads take the problems in turn.
template <typename Function> void for_each_problem(Integers counts, Function function) {
  const int n_problems = part<int32_t>(counts, 0, 2)[0], n_threads = part<int32_t>(counts, 0, 2)[1];
  std::atomic<int> next = 0;
  const auto work = [&] {
    for (int problem; (problem = next++) < n_problems;) function(problem);
  };
  std::vector<std::future<void>> helpers;
  for (int k = 1; k < std::min(n_threads, n_problems); ++k)
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (auto &helper : helpers) helper.get();
}

void multiply(const Layout &layout, Integers counts, Reals coefs, Reals result) {
  for_each_problem(counts, [&](int problem) {
    const int n = last_dimension(coefs);
    require(n ==
            (layout.is_whole() ? last_dimension(layout.values) : last_dimension(layout.starts)));
    const Vector coef = read(coefs, problem, n);
    if (layout.is_whole()) return write(product(layout.whole(problem), coef), result, problem);
    Vector sums;
    for (int which : {0, 1}) {
      const Vector side =
          product(layout.side(problem, which, [&](int i) { return coef[i] != 0; }), coef);
      sums.insert(sums.end(), side.begin(), side.end());
    }
    sums.resize(n);
    write(sums, result, problem);
  });
}

// `method` on a dense copy of the movable variables' part of a matrix that comes in two sides.
template <typename Method>
int solve_on_copy(const Layout &layout, int problem, Block &whole, Method method) {
  require(whole.size() == last_dimension(layout.starts));
  const auto is_movable = [&](int i) { return whole.movable(i); };
  const Matrix left = layout.side(problem, 0, is_movable),
               right = layout.side(problem, 1, is_movable);
  std::vector<int> used;
  for (int i = 0; i < left.n_columns + right.n_columns; ++i)
    if (whole.movable(i)) used.push_back(i);
  const size_t m = used.size();
  if (m == 0) return 0;
  const size_t n_left = std::lower_bound(used.begin(), used.end(), left.n_columns) - used.begin();

  const std::unique_ptr<double[]> K(new double[m * m]);
  const std::unique_ptr<bool[]> in_first_group(new bool[m]);
  Block block{{K.get(), false, static_cast<int>(m)}, {}, {}, {}, {}, {}, in_first_group.get()};
  block.K.is_rounded = left.is_single;
  for (size_t k = 0; k < m; ++k) {
    const int i = used[k];
    // The part before the diagonal is read from the copy, which is nearer in memory.
    double *row = &K[k * m];
    for (size_t l = 0; l < k; ++l) row[l] = K[l * m + k];
    left.with_row(i, [&](auto from) {
      for (size_t l = k; l < n_left; ++l) row[l] = from[used[l]];
    });
    right.with_row(i, [&](auto from) {
      for (size_t l = std::max(k, n_left); l < m; ++l) row[l] = from[used[l] - left.n_columns];
    });
    in_first_group[k] = whole.in_first_group[i];
    for (auto vector :
         {&Block::ridge, &Block::lower, &Block::upper, &Block::beta, &Block::residual})
      (block.*vector).push_back((whole.*vector)[i]);
  }
  const int steps = method(block);
  for (size_t k = 0; k < m; ++k) whole.beta[used[k]] = block.beta[k];
  return steps;
}

void solve(std::string_view name, const Layout &layout, Integers counts, Reals ridge, Reals lower,
           Reals upper, Reals beta, Reals residual, Flags in_first_group, Reals target,
           Integers max_steps, Flags shrinking, Reals result, Integers steps) {
  for_each_problem(counts, [&](int problem) {
    const auto vector = [&](Reals array) { return read(array, problem, last_dimension(beta)); };
    Block block{{},
                vector(ridge),
                vector(lower),
                vector(upper),
                vector(beta),
                vector(residual),
                part<bool>(in_first_group, problem, last_dimension(beta))};
    const double aim = read(target, problem, 1)[0];
    const int budget = *part<int32_t>(max_steps, problem, 1);
    const auto method = [&](Block &dense) {
      return name == "smo" ? smo(dense, aim, budget, *part<bool>(shrinking, problem, 1))
             : name == "interior_point" ? interior_point(dense, aim, budget)
                                        : newton_step(dense);
    };
    int &taken = *part<int32_t>(steps, problem, 1);
    if (name == "smo" && budget <= 0) {
      taken = 0;
    } else if (layout.is_whole()) {
      block.K = layout.whole(problem);
      taken = method(block);
    } else {
      taken = solve_on_copy(layout, problem, block, method);
    }
    write(block.beta, result, problem);
  });
}

template <typename Real> void pairwise(std::string_view name, const Array *arrays) {
  const Array X = arrays[0], Z = arrays[1], scale = arrays[2];
  const int width = last_dimension(scale);
  require(last_dimension(X) == width && last_dimension(Z) == width);
  const Pairwise<Real> pairs{part<Real>(X, 0, X.size),    part<Real>(Z, 0, Z.size),
                             part<Real>(scale, 0, width), int(X.size / width),
                             int(Z.size / width),         width,
                             *part<bool>(arrays[3], 0, 1)};
  Real *per_pair = part<Real>(arrays[4], 0, size_t(pairs.n_rows) * pairs.n_columns);
  if (name == "distances") return distances(pairs, per_pair);
  write(feature_shares(pairs, per_pair), arrays[5], 0);
}

// The arguments of each operation, and then its results.
void run(std::string_view name, const Array *a, size_t count) {
  if (name == "distances" || name == "feature_shares") {
    require(count == (name == "distances" ? 5 : 6));
    return a[0].type == 'f' ? pairwise<float>(name, a) : pairwise<double>(name, a);
  }
  require(count == (name == "product" ? 6 : 15));
  const Layout layout{a[0], a[1], a[2]};
  if (name == "product") return multiply(layout, a[3], a[4], a[5]);
  solve(name, layout, a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13], a[14]);
}

// An exception must unwind neither into XLA nor into Python. Returns its message, if there was one.
const char *attempt(std::string_view name, const Array *arrays, size_t count) {
  thread_local std::string message;
  try {
    run(name, arrays, count);
    return nullptr;
  } catch (const std::exception &error) {
    return (message = error.what()).c_str();
  }
}

ffi::Error from_xla(std::string_view name, ffi::RemainingArgs given, ffi::RemainingRets results) {
  std::vector<Array> arrays;
  const auto add = [&](ffi::AnyBuffer buffer) {
    const auto type = buffer.element_type();
    const auto shape = buffer.dimensions();
    arrays.push_back({reinterpret_cast<int64_t>(buffer.untyped_data()),
                      int64_t(buffer.element_count()), shape.size() ? shape.back() : 0,
                      type == ffi::F32    ? 'f'
                      : type == ffi::F64  ? 'd'
                      : type == ffi::S32  ? 'i'
                      : type == ffi::PRED ? '?'
                                          : 0});
  };
  for (size_t k = 0; k < given.size(); ++k) add(*given.get<ffi::AnyBuffer>(k));
  for (size_t k = 0; k < results.size(); ++k) add(*results.get<ffi::AnyBuffer>(k).value());
  const char *message = attempt(name, arrays.data(), arrays.size());
  return message ? ffi::Error::Internal(message) : ffi::Error::Success();
}

} // namespace

// On Windows, setup.py gives the linker these three names instead.
#ifndef _WIN32
#pragma GCC visibility push(default)
#endif

extern "C" void jaxsvm_set_lapack(const Lapack *routines) { lapack = *routines; }

extern "C" const char *jaxsvm_from_numpy(const char *name, const void *arrays, size_t count) {
  return attempt(name, static_cast<const Array *>(arrays), count);
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    jaxsvm_from_xla, from_xla,
    ffi::Ffi::Bind().Attr<std::string_view>("method").RemainingArgs().RemainingRets());

#ifndef _WIN32
#pragma GCC visibility pop
#endif

} // namespace jaxsvm
