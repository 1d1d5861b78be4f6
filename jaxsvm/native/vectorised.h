// One copy of a loop for each width of vector, and the choice of the widest that the CPU has.

#pragma once

// A loop has the width of the function into which it is inlined. GCC's `flatten` inlines all that a
// function reaches, but Clang's only what it calls itself. So whatever lies between `vectorised`
// and a loop is marked INLINED.
#ifdef __clang__
#define INLINED __attribute__((always_inline))
#else
#define INLINED
#endif

// The next loop's turns are independent, so each may take a lane of a vector. Given `omp simd`,
// Clang unrolls a short loop first, and then vectorises the loop around it at a third of the speed.
#if defined(__clang__)
#define LANEWISE _Pragma("clang loop vectorize(assume_safety) unroll(disable)")
#elif defined(_MSC_VER)
#define LANEWISE __pragma(loop(ivdep))
#else
#define LANEWISE _Pragma("omp simd")
#endif

namespace jaxsvm {

// On Windows, MSVC has no such attributes, and GCC does not align the stack for wide vectors.
#if defined(__x86_64__) && defined(__GNUC__) && !defined(_WIN32)

template <typename Work> __attribute__((target("avx512f"), flatten)) auto in_avx512(Work work) {
  return work();
}

template <typename Work> __attribute__((target("avx2,fma"), flatten)) auto in_avx2(Work work) {
  return work();
}

template <typename Work> auto vectorised(Work work) {
  if (__builtin_cpu_supports("avx512f")) return in_avx512(work);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return in_avx2(work);
  return work();
}

#else

template <typename Work> auto vectorised(Work work) { return work(); }

#endif

} // namespace jaxsvm
