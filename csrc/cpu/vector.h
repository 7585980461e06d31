// The vector type, sized by the flags this file is compiled with, and conversions to and from
// the half types. GCC's vector extensions keep one source for x86 and Arm.
#pragma once

#include <type_traits>
#include <utility>

#include "../support.h"

// The tests set this by hand, to run the widest geometry on any processor.
#ifndef ODIN_VECTOR_BYTES
#if defined(__AVX512F__)
#define ODIN_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define ODIN_VECTOR_BYTES 32
#else
#define ODIN_VECTOR_BYTES 16
#endif
#endif

#if defined(__AVX512F__) || (defined(__AVX2__) && ODIN_VECTOR_BYTES == 32)
#define ODIN_WHOLE_X86_VECTORS
#include <immintrin.h>
#endif

#ifdef __OPTIMIZE__
#define ODIN_INLINE inline __attribute__((always_inline))
#else  // where it would only slow the compiler
#define ODIN_INLINE inline
#endif
#define ODIN_UNROLL _Pragma("GCC unroll 24")

namespace odin {
namespace {

constexpr int kVectorBytes = ODIN_VECTOR_BYTES;
#if ODIN_VECTOR_BYTES == 64 || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

template <class T, int kBytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(kBytes)));
};
template <class T, int kBytes = kVectorBytes>
using Vector = typename VectorOf<T, kBytes>::type;
template <class Real>
constexpr int kLanes = kVectorBytes / sizeof(Real);

using Bits = Vector<std::int32_t>;
using HalfBits = Vector<std::uint16_t, kVectorBytes / 2>;

struct BFloat16 {
  std::uint16_t bits;
};
struct Float16 {
  std::uint16_t bits;
};

template <class To, class From>
ODIN_INLINE To read_as(const From* from) {
  To to;
  __builtin_memcpy(&to, from, sizeof to);
  return to;
}

ODIN_INLINE Vector<float> load(const float* from) { return read_as<Vector<float>>(from); }
ODIN_INLINE Vector<double> load(const double* from) { return read_as<Vector<double>>(from); }

ODIN_INLINE Bits load_bits(const void* from) {
  return __builtin_convertvector(read_as<HalfBits>(from), Bits);
}

ODIN_INLINE Bits shift_left(Bits bits, int by) { return Bits(Vector<std::uint32_t>(bits) << by); }

ODIN_INLINE Vector<float> load(const BFloat16* from) {
  return Vector<float>(shift_left(load_bits(from), 16));
}

ODIN_INLINE Vector<float> load(const Float16* from) {
  const Bits half = load_bits(from), magnitude = half & 0x7fff;
  constexpr int kRebias = (127 - 15) << 23;
  Bits wide = (magnitude << 13) + kRebias;
  wide = magnitude >= 0x7c00 ? wide + kRebias : wide;  // infinity and NaN
  wide = magnitude < 0x400 ? Bits(__builtin_convertvector(magnitude, Vector<float>) * 0x1p-24f)
                           : wide;  // subnormals count units of 2^-24
  return Vector<float>(wide | shift_left(half & 0x8000, 16));
}

ODIN_INLINE void store(float* to, Vector<float> value) {
  __builtin_memcpy(to, &value, kVectorBytes);
}
ODIN_INLINE void store(double* to, Vector<double> value) {
  __builtin_memcpy(to, &value, kVectorBytes);
}

ODIN_INLINE void store_with_sign(void* to, Bits magnitude, Vector<float> signs) {
  const HalfBits half = __builtin_convertvector(magnitude | (Bits(signs) >> 16 & 0x8000), HalfBits);
  __builtin_memcpy(to, &half, sizeof half);
}

// Drops the low bits of a non-negative float, rounding to nearest and ties to even.
ODIN_INLINE Bits round_off(Bits magnitude, int bits) {
  const auto value = Vector<std::uint32_t>(magnitude);
  return Bits((value + ((1u << (bits - 1)) - 1) + (value >> bits & 1)) >> bits);
}

ODIN_INLINE void store(BFloat16* to, Vector<float> value) {
  const Bits rounded = round_off(Bits(value) & 0x7fffffff, 16);
  store_with_sign(to, value == value ? rounded : 0x7fc0, value);
}

ODIN_INLINE void store(Float16* to, Vector<float> value) {
  const Bits magnitude = Bits(value) & 0x7fffffff;
  const auto size = Vector<float>(magnitude);
  Bits half = round_off(magnitude, 13) - ((127 - 15) << 10);
  // Floats near 0.5 are 2^-24 apart, so this addition does the subnormals' rounding.
  half = size < 0x1p-14f ? Bits(size + 0.5f) - 0x3f000000 : half;
  half = size >= 65520.f ? 0x7c00 : half;
  store_with_sign(to, value == value ? half : 0x7e00, value);
}

// A whole vector, or the few elements that end a row: the lanes past them read as zero.
struct Whole {};
struct Partial {
  Index count;
};

template <class Data>
ODIN_INLINE auto load(const Data* from, Whole) {
  return load(from);
}
template <class Data>
ODIN_INLINE auto load(const Data* from, Partial part) {
  Data lanes[kLanes<RealOf<Data>>] = {};
  __builtin_memcpy(lanes, from, part.count * sizeof(Data));
  return load(lanes);
}
#ifdef ODIN_WHOLE_X86_VECTORS
ODIN_INLINE Vector<float> load(const float* from, Partial part) {
#ifdef __AVX512F__
  return _mm512_maskz_loadu_ps((1u << part.count) - 1, from);
#else
  return _mm256_maskload_ps(from, __m256i(Bits{0, 1, 2, 3, 4, 5, 6, 7} < int(part.count)));
#endif
}
#endif
template <class Data>
ODIN_INLINE void store(Data* to, Vector<RealOf<Data>> value, Whole) {
  store(to, value);
}
template <class Data>
ODIN_INLINE void store(Data* to, Vector<RealOf<Data>> value, Partial part) {
  Data lanes[kLanes<RealOf<Data>>];
  store(lanes, value);
  __builtin_memcpy(to, lanes, part.count * sizeof(Data));
}

template <class Real>
ODIN_INLINE constexpr Index count_of(Whole) {
  return kLanes<Real>;
}
template <class Real>
ODIN_INLINE constexpr Index count_of(Partial part) {
  return part.count;
}

// As `load` and `store`, where memory may hold float and the vector double.
template <class Real, class Data, class Part>
ODIN_INLINE Vector<Real> load_as(const Data* from, Part part) {
  Vector<Data, kLanes<Real> * sizeof(Data)> lanes = {};
  if constexpr (std::is_same_v<Part, Partial>) {
    const auto padded = load(from, part);
    __builtin_memcpy(&lanes, &padded, lesser(sizeof lanes, sizeof padded));
  } else {
    __builtin_memcpy(&lanes, from, sizeof lanes);
  }
#ifdef ODIN_WHOLE_X86_VECTORS
  if constexpr (sizeof(Data) < sizeof(Real)) {  // GCC 12 would convert each half on its own
    Vector<Real> wide;
    asm("vcvtps2pd %1, %0" : "=v"(wide) : "v"(lanes));
    return wide;
  }
#endif
  return __builtin_convertvector(lanes, Vector<Real>);
}
template <class Real, class Data, class Part>
ODIN_INLINE void store_as(Data* to, Vector<Real> value, Part part) {
  const auto lanes = __builtin_convertvector(value, Vector<Data, kLanes<Real> * sizeof(Data)>);
  __builtin_memcpy(to, &lanes, count_of<Real>(part) * sizeof(Data));
}

// One instruction, given -fno-math-errno.
template <class Real>
ODIN_INLINE Vector<Real> square_root(Vector<Real> value) {
  Real lanes[kLanes<Real>];
  store(lanes, value);
  for (Real& lane : lanes) lane = sizeof(Real) == 4 ? __builtin_sqrtf(lane) : __builtin_sqrt(lane);
  return load(lanes);
}

// Calls body(column, Whole or Partial) along a row.
template <class Real, class Body>
ODIN_INLINE void for_vectors(Index width, Body body) {
  Index column = 0;
  for (; column + kLanes<Real> <= width; column += kLanes<Real>) body(column, Whole{});
  if (column < width) body(column, Partial{width - column});
}

// x86 compilers like to fold a load into each multiply-add that uses it, which repeats the load.
template <class V>
ODIN_INLINE V in_register(V value) {
#ifdef ODIN_WHOLE_X86_VECTORS
  asm("" : "+v"(value));
#endif
  return value;
}

template <class Real, int kBytes = kVectorBytes>
ODIN_INLINE Real sum_lanes(Vector<Real, kBytes> value) {
  if constexpr (kBytes == 2 * sizeof(Real)) {
    return value[0] + value[1];
  } else {
    Vector<Real, kBytes / 2> halves[2];
    __builtin_memcpy(halves, &value, kBytes);
    return sum_lanes<Real, kBytes / 2>(halves[0] + halves[1]);
  }
}

// The even or the odd runs of kRun lanes of two vectors, within each span of kSpan lanes.
template <int kOdd, int kRun, int kSpan, class V, int... kLane>
ODIN_INLINE V unzip(V a, V b, std::integer_sequence<int, kLane...>) {
  return V{(2 * (kLane % kSpan) < kSpan
                ? a
                : b)[kLane / kSpan * kSpan +
                     ((2 * (kLane / kRun) + kOdd) * kRun + kLane % kRun) % kSpan]...};
}

// Stores `sum_lanes` of each vector, for two shuffles each: every round adds neighbouring lanes and
// so packs two vectors into one. It writes whole vectors.
// The first rounds stay within 16 bytes, where shuffles are cheap, and the rest move such pieces
// whole.
template <int kTerms, class Real, int kCount>
ODIN_INLINE void sum_each(const Vector<Real> (&values)[kCount], Real* sums) {
  if constexpr (kTerms == 1) {
    ODIN_UNROLL for (int i = 0; i < kCount; ++i) store(sums + i * kLanes<Real>, values[i]);
  } else {
    constexpr std::make_integer_sequence<int, kLanes<Real>> kEachLane;
    constexpr int kPiece = 16 / sizeof(Real);
    constexpr bool kWithin = kTerms > kLanes<Real> / kPiece;
    constexpr int kRun = kWithin ? 1 : kPiece, kSpan = kWithin ? kPiece : kLanes<Real>;
    Vector<Real> packed[(kCount + 1) / 2];
    ODIN_UNROLL for (int i = 0; i < kCount; i += 2) {
      const Vector<Real> a = values[i], b = values[lesser(i + 1, kCount - 1)];
      packed[i / 2] =
          unzip<0, kRun, kSpan>(a, b, kEachLane) + unzip<1, kRun, kSpan>(a, b, kEachLane);
    }
    sum_each<kTerms / 2>(packed, sums);
  }
}

// The low or the high halves of two vectors, interleaved.
template <int kHalf, class V, int... kLane>
ODIN_INLINE V zip(V a, V b, std::integer_sequence<int, kLane...>) {
  constexpr int kFirst = kHalf * sizeof...(kLane) / 2;
  return V{(kLane % 2 ? b[kFirst + kLane / 2] : a[kFirst + kLane / 2])...};
}

// Calls body(Data{}) with the type that `dtype` names.
template <class Body>
Index with_dtype(DType dtype, Body body) {
  if (dtype == DType::kFloat64) return body(double{});
  if (dtype == DType::kBFloat16) return body(BFloat16{});
  if (dtype == DType::kFloat16) return body(Float16{});
  return body(float{});
}

}  // namespace
}  // namespace odin
