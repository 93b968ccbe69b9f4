// Conversions to and from float32 bits. TensorFlow runs kernels with flush-to-zero set in graphs
// but not in eager mode, so no denormal may pass through the floating-point unit.

#ifndef TFS_CC_EXAMPLE_FLOATS_H_
#define TFS_CC_EXAMPLE_FLOATS_H_

#include <cmath>
#include <cstdint>

#include "cc/base/bytes.h"

namespace tfs {

// The least magnitudes, as float32 bits, that round to infinity.
inline constexpr uint32_t kFloat16Overflow = 0x477FF000;
inline constexpr uint32_t kBFloat16Overflow = 0x7F7F8000;

inline uint32_t BitsOf(float value) { return Load<uint32_t>(&value); }

inline uint32_t FromFloat32(uint32_t bits) { return bits; }

inline uint32_t FromBFloat16(uint16_t bits) { return uint32_t{bits} << 16; }

inline uint32_t FromFloat16(uint16_t bits) {
  const uint32_t sign = uint32_t{bits & 0x8000u} << 16;
  const uint32_t magnitude = bits & 0x7FFF;
  if (magnitude < 0x0400) return sign | BitsOf(static_cast<float>(magnitude) * 0x1p-24f);
  if (magnitude >= 0x7C00) return sign | 0x7F800000 | magnitude << 13;
  return sign | ((magnitude << 13) + ((127 - 15) << 23));
}

// Rounds to nearest, ties to even.
inline uint32_t FromFloat64(double value) {
  const double magnitude = std::fabs(value);
  if (!(magnitude < 0x1p-126)) return BitsOf(static_cast<float>(value));
  // A denormal's bits count units of 2^-149. Adding 2^52 rounds that count into the low bits.
  const double units = magnitude * 0x1p149 + 0x1p52;
  return (std::signbit(value) ? 0x80000000 : 0) | Load<uint32_t>(&units);
}

inline double ToFloat64(uint32_t bits) {
  if ((bits & 0x7F800000) != 0) return Load<float>(&bits);
  const double magnitude = (bits & 0x007FFFFF) * 0x1p-149;
  return bits >> 31 ? -magnitude : magnitude;
}

inline uint64_t BitsOfDouble(double value) { return Load<uint64_t>(&value); }

inline double RoundedToFloat32(double value) { return ToFloat64(FromFloat64(value)); }

// Bits are compared, so that a NaN's payload counts too.
inline bool ChangesInFloat32(double value) {
  return BitsOfDouble(RoundedToFloat32(value)) != BitsOfDouble(value);
}

// Rounds to nearest, ties to even.
inline uint16_t ToBFloat16(uint32_t bits) {
  // A NaN that lost all of its payload would be an infinity.
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return bits >> 16 | ((bits & 0x007F0000) == 0);
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// Rounds to nearest, ties to even.
inline uint16_t ToFloat16(uint32_t bits) {
  const uint32_t sign = bits >> 16 & 0x8000;
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  if (magnitude > 0x7F800000) return sign | 0x7C00 | std::max(magnitude >> 13 & 0x3FF, 1u);
  if (magnitude >= kFloat16Overflow) return sign | 0x7C00;
  // Below 2^-14 the result counts units of 2^-24. Adding a half rounds that count into the low
  // bits.
  if (magnitude < 0x38800000) return sign | (BitsOf(Load<float>(&magnitude) + 0.5f) & 0x7FF);
  return sign | (magnitude - ((127 - 15) << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
}

// Whether a finite value rounds to infinity.
inline bool OverflowsFloat32(double value) {
  const double magnitude = std::fabs(value);
  return magnitude >= 0x1.ffffffp127 && magnitude < INFINITY;
}

}  // namespace tfs

#endif  // TFS_CC_EXAMPLE_FLOATS_H_
