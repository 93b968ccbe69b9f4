// Each routine first runs a loop with no branch, which the compiler vectorises. That loop uses the
// CPU's own casts, and notes any value that they may get wrong. Only then does a careful loop run.

#include "cc/example/float64.h"

#include <algorithm>

#include "cc/example/floats.h"

namespace tfs {
namespace {

// RoundingChanges() can stop after this many values.
constexpr int64_t kValuesInAStep = 64;

// 1 if the value may round to a denormal, which flush-to-zero would lose. The upper half of the
// bits is enough to tell, and every CPU has vector comparisons of that width.
uint32_t IsTiny(double value) {
  constexpr uint32_t kSmallestNormal = (1023 - 126) << 20;
  const uint32_t magnitude = BitsOfDouble(value) >> 32 & 0x7FFFFFFF;
  return magnitude - 1 < kSmallestNormal - 1;
}

uint32_t IsDenormal(uint32_t bits) { return (bits & 0x7FFFFFFF) - 1 < 0x007FFFFF; }

// If this is false, only the careful loop can tell.
bool SurelyRoundsTo(const char* doubles, const char* rounded, int64_t count) {
  uint64_t difference = 0;
  uint32_t tiny = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double value = Load<double>(doubles, i);
    difference |= BitsOfDouble(static_cast<float>(value)) ^ Load<uint64_t>(rounded, i);
    tiny |= IsTiny(value);
  }
  return difference == 0 && tiny == 0;
}

}  // namespace

void NarrowToFloat32(const char* doubles, int64_t count, char* floats) {
  uint32_t tiny = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double value = Load<double>(doubles, i);
    Store(static_cast<float>(value), floats + i * sizeof(float));
    tiny |= IsTiny(value);
  }
  if (tiny == 0) return;
  for (int64_t i = 0; i < count; ++i) {
    Store(FromFloat64(Load<double>(doubles, i)), floats + i * sizeof(float));
  }
}

void WidenToFloat64(const char* floats, int64_t count, char* doubles) {
  uint32_t denormal = 0;
  for (int64_t i = 0; i < count; ++i) {
    const float value = Load<float>(floats, i);
    Store<double>(value, doubles + i * sizeof(double));
    denormal |= IsDenormal(BitsOf(value));
  }
  if (denormal == 0) return;
  for (int64_t i = 0; i < count; ++i) {
    Store(ToFloat64(Load<uint32_t>(floats, i)), doubles + i * sizeof(double));
  }
}

bool RoundingChanges(const char* doubles, int64_t count) {
  for (int64_t first = 0; first < count; first += kValuesInAStep) {
    const char* const step = doubles + first * sizeof(double);
    const int64_t size = std::min(count - first, kValuesInAStep);
    if (SurelyRoundsTo(step, step, size)) continue;
    for (int64_t i = 0; i < size; ++i) {
      if (ChangesInFloat32(Load<double>(step, i))) return true;
    }
  }
  return false;
}

bool RoundsTo(const char* doubles, const char* rounded, int64_t count) {
  if (SurelyRoundsTo(doubles, rounded, count)) return true;
  for (int64_t i = 0; i < count; ++i) {
    const double value = Load<double>(doubles, i);
    if (std::isnan(value) && std::isnan(Load<double>(rounded, i))) continue;
    if (BitsOfDouble(RoundedToFloat32(value)) != Load<uint64_t>(rounded, i)) return false;
  }
  return true;
}

double FindOverflow(const char* doubles, int64_t count) {
  uint32_t infinite = 0;
  for (int64_t i = 0; i < count; ++i) {
    infinite |= (BitsOf(static_cast<float>(Load<double>(doubles, i))) & 0x7FFFFFFF) == 0x7F800000;
  }
  if (infinite == 0) return 0;
  for (int64_t i = 0; i < count; ++i) {
    const double value = Load<double>(doubles, i);
    if (OverflowsFloat32(value)) return value;
  }
  return 0;
}

}  // namespace tfs
