// The solvers as XLA custom calls. Vectors come and go in either precision.

#include "block.h"

#include <algorithm>
#include <exception>
#include <stdexcept>

#include "xla/ffi/api/ffi.h"

namespace jaxsvm {
namespace {

namespace ffi = xla::ffi;
using Reals = ffi::AnyBuffer;
using Count = ffi::BufferR0<ffi::S32>;

void require(bool holds, const char *message) {
  if (!holds) throw std::invalid_argument(message);
}

template <typename Function> auto with_values(Reals array, size_t size, Function function) {
  const bool is_single = array.element_type() == ffi::F32;
  require(is_single || array.element_type() == ffi::F64, "expected float32 or float64");
  require(array.element_count() == size, "the arrays' sizes do not match");
  return is_single ? function(array.typed_data<float>()) : function(array.typed_data<double>());
}

Vector read(Reals array, size_t size) {
  return with_values(array, size, [&](auto values) { return Vector(values, values + size); });
}

void write(const Vector &values, Reals array) {
  with_values(array, values.size(), [&](auto to) { std::copy(values.begin(), values.end(), to); });
}

Matrix matrix(Reals K) {
  require(K.dimensions().size() == 2 && K.element_count() > 0, "expected a matrix");
  const size_t n = K.dimensions()[0];
  return with_values(K, n * n, [&](auto values) {
    return Matrix{values, sizeof *values == sizeof(float), static_cast<int>(n)};
  });
}

// An exception must not unwind into XLA.
template <typename Function> ffi::Error reporting_errors(Function function) {
  try {
    function();
    return ffi::Error::Success();
  } catch (const std::exception &error) {
    return ffi::Error::Internal(error.what());
  }
}

ffi::Error multiply(Reals K, Reals coef, ffi::Result<Reals> result) {
  return reporting_errors([&] { write(product(matrix(K), read(coef, matrix(K).n)), *result); });
}

ffi::Error solve(std::string_view method, Reals K, Reals ridge, Reals lower, Reals upper,
                 Reals beta, Reals residual, ffi::BufferR2<ffi::PRED> groups, Reals target,
                 Count max_steps, ffi::BufferR0<ffi::PRED> shrinking, ffi::Result<Reals> result,
                 ffi::Result<Count> steps) {
  return reporting_errors([&] {
    const size_t n = groups.dimensions()[1], n_groups = groups.dimensions()[0];
    require(n_groups >= 1 && n_groups <= kMaxGroups, "expected one group or two");
    Block block{matrix(K),     read(ridge, n),    read(lower, n),     read(upper, n),
                read(beta, n), read(residual, n), groups.typed_data()};
    const double aim = read(target, 1)[0];
    const int budget = *max_steps.typed_data();
    *steps->typed_data() = method == "smo" ? smo(block, aim, budget, *shrinking.typed_data())
                           : method == "interior_point" ? interior_point(block, aim, budget)
                                                        : newton_step(block);
    write(block.beta, *result);
  });
}

} // namespace

#pragma GCC visibility push(default)

extern "C" void jaxsvm_set_lapack(const Lapack *routines) { lapack = *routines; }

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxsvm_product, multiply,
                              ffi::Ffi::Bind().Arg<Reals>().Arg<Reals>().Ret<Reals>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxsvm_block_solve, solve,
                              ffi::Ffi::Bind()
                                  .Attr<std::string_view>("method")
                                  .Arg<Reals>()                    // K
                                  .Arg<Reals>()                    // ridge
                                  .Arg<Reals>()                    // lower
                                  .Arg<Reals>()                    // upper
                                  .Arg<Reals>()                    // beta
                                  .Arg<Reals>()                    // residual
                                  .Arg<ffi::BufferR2<ffi::PRED>>() // groups
                                  .Arg<Reals>()                    // target
                                  .Arg<Count>()                    // max_steps
                                  .Arg<ffi::BufferR0<ffi::PRED>>() // shrinking
                                  .Ret<Reals>()                    // beta
                                  .Ret<Count>());                  // steps

#pragma GCC visibility pop

} // namespace jaxsvm
