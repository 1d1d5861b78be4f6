// The solvers as XLA custom calls, each on a batch of problems. Vectors come and go in either
// precision. native/__init__.py describes the arguments.

#include "block.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <exception>
#include <future>
#include <memory>
#include <stdexcept>

#include "xla/ffi/api/ffi.h"

namespace jaxsvm {
namespace {

namespace ffi = xla::ffi;
using Reals = ffi::AnyBuffer;
using Integers = ffi::Buffer<ffi::S32>;
using Flags = ffi::Buffer<ffi::PRED>;

void require(bool holds, const char *message = "the arrays' sizes do not match") {
  if (!holds) throw std::invalid_argument(message);
}

// Calls `function` with the numbers of an array from `start` on, of which there must be `size`.
template <typename Function>
auto with_values(Reals array, size_t start, size_t size, Function function) {
  const bool is_single = array.element_type() == ffi::F32;
  require(is_single || array.element_type() == ffi::F64, "expected float32 or float64");
  require(start + size <= array.element_count());
  return is_single ? function(array.typed_data<float>() + start)
                   : function(array.typed_data<double>() + start);
}

Vector read(Reals array, size_t problem, size_t size) {
  return with_values(array, problem * size, size,
                     [&](auto values) { return Vector(values, values + size); });
}

void write(const Vector &values, Reals array, size_t problem) {
  with_values(array, problem * values.size(), values.size(),
              [&](auto to) { std::copy(values.begin(), values.end(), to); });
}

template <typename Array> auto *part(Array array, size_t problem, size_t size) {
  require((problem + 1) * size <= array.element_count());
  return array.typed_data() + problem * size;
}

template <typename Array> int last_dimension(Array array) {
  require(array.dimensions().size() > 0 && array.element_count() > 0);
  return static_cast<int>(array.dimensions().back());
}

// Where each problem's kernel values are.
struct Layout {
  Reals values;
  Integers starts, widths;

  bool is_whole() const { return widths.element_count() == 0; }

  Matrix whole(int problem) const {
    const size_t n = last_dimension(values);
    const int number = *part(starts, problem, 1);
    require(number >= 0);
    return with_values(values, number * n * n, n * n, [&](auto data) {
      return Matrix{data, sizeof *data == sizeof(float), static_cast<int>(n)};
    });
  }

  // The columns of one side, in the rows that are `used`.
  template <typename Used> Matrix side(int problem, int which, Used used) const {
    const int n = last_dimension(starts), *width = part(widths, problem, 2);
    require(width[0] >= 0 && width[1] >= 0 && int64_t{width[0]} + width[1] <= n);
    const int32_t *start = part(starts, 2 * problem + which, n);
    for (int i = 0; i < n; ++i)
      require(!used(i) ||
                  (start[i] >= 0 && size_t(start[i]) + width[which] <= values.element_count()),
              "a row that is needed is missing");
    return with_values(values, 0, 0, [&](auto data) {
      return Matrix{data, sizeof *data == sizeof(float), n, width[which], start};
    });
  }
};

// Threads take the problems in turn. An exception must not unwind into XLA.
template <typename Function>
ffi::Error for_each_problem(Integers counts, Reals result, Function function) {
  try {
    const int n_problems = part(counts, 0, 2)[0], n_threads = part(counts, 0, 2)[1];
    // Spare rows too, in which JAX's debugging would otherwise find stray NaNs.
    std::memset(result.untyped_data(), 0, result.size_bytes());
    std::atomic<int> next = 0;
    const auto work = [&] {
      for (int problem; (problem = next++) < n_problems;) function(problem);
    };
    std::vector<std::future<void>> helpers;
    for (int k = 1; k < std::min(n_threads, n_problems); ++k)
      helpers.push_back(std::async(std::launch::async, work));
    work();
    for (auto &helper : helpers) helper.get();
    return ffi::Error::Success();
  } catch (const std::exception &error) {
    return ffi::Error::Internal(error.what());
  }
}

ffi::Error multiply(Reals values, Integers starts, Integers widths, Integers counts, Reals coefs,
                    ffi::Result<Reals> result) {
  const Layout layout{values, starts, widths};
  return for_each_problem(counts, *result, [&](int problem) {
    const int n = last_dimension(coefs);
    require(n == (layout.is_whole() ? last_dimension(values) : last_dimension(starts)));
    const Vector coef = read(coefs, problem, n);
    if (layout.is_whole()) return write(product(layout.whole(problem), coef), *result, problem);
    Vector sums;
    for (int which : {0, 1}) {
      const Vector side =
          product(layout.side(problem, which, [&](int i) { return coef[i] != 0; }), coef);
      sums.insert(sums.end(), side.begin(), side.end());
    }
    sums.resize(n);
    write(sums, *result, problem);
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

ffi::Error solve(Reals values, Integers starts, Integers widths, Integers counts,
                 std::string_view name, Reals ridge, Reals lower, Reals upper, Reals beta,
                 Reals residual, Flags in_first_group, Reals target, Integers max_steps,
                 Flags shrinking, ffi::Result<Reals> result, ffi::Result<Integers> steps) {
  const Layout layout{values, starts, widths};
  return for_each_problem(counts, *result, [&](int problem) {
    const auto vector = [&](Reals array) { return read(array, problem, last_dimension(beta)); };
    Block block{{},
                vector(ridge),
                vector(lower),
                vector(upper),
                vector(beta),
                vector(residual),
                part(in_first_group, problem, last_dimension(beta))};
    const double aim = read(target, problem, 1)[0];
    const int budget = *part(max_steps, problem, 1);
    const auto method = [&](Block &dense) {
      return name == "smo"              ? smo(dense, aim, budget, *part(shrinking, problem, 1))
             : name == "interior_point" ? interior_point(dense, aim, budget)
                                        : newton_step(dense);
    };
    int &taken = *part(*steps, problem, 1);
    if (name == "smo" && budget <= 0) {
      taken = 0;
    } else if (layout.is_whole()) {
      block.K = layout.whole(problem);
      taken = method(block);
    } else {
      taken = solve_on_copy(layout, problem, block, method);
    }
    write(block.beta, *result, problem);
  });
}

// The arguments that every call begins with: a `Layout`, and the counts of problems and threads.
auto bind_batch() {
  return ffi::Ffi::Bind().Arg<Reals>().Arg<Integers>().Arg<Integers>().Arg<Integers>();
}

} // namespace

#pragma GCC visibility push(default)

extern "C" void jaxsvm_set_lapack(const Lapack *routines) { lapack = *routines; }

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxsvm_product, multiply, bind_batch().Arg<Reals>().Ret<Reals>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxsvm_block_solve, solve,
                              bind_batch()
                                  .Attr<std::string_view>("method")
                                  .Arg<Reals>()      // ridge
                                  .Arg<Reals>()      // lower
                                  .Arg<Reals>()      // upper
                                  .Arg<Reals>()      // beta
                                  .Arg<Reals>()      // residual
                                  .Arg<Flags>()      // in_first_group
                                  .Arg<Reals>()      // target
                                  .Arg<Integers>()   // max_steps
                                  .Arg<Flags>()      // shrinking
                                  .Ret<Reals>()      // beta
                                  .Ret<Integers>()); // steps

#pragma GCC visibility pop

} // namespace jaxsvm
