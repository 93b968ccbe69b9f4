// Runs of float64 values, which a FloatList holds rounded to float32. The results are those of
// floats.h, with or without flush-to-zero. No array need be aligned.

#ifndef TFS_CC_EXAMPLE_FLOAT64_H_
#define TFS_CC_EXAMPLE_FLOAT64_H_

#include <cstdint>
#include <string_view>

namespace tfs {

// Where rounding changes a record's values, they also stand unrounded under their key plus this.
inline constexpr std::string_view kExactSuffix = "/float64";

void NarrowToFloat32(const char* doubles, int64_t count, char* floats);
void WidenToFloat64(const char* floats, int64_t count, char* doubles);

// Whether rounding changes the bits of any value.
bool RoundingChanges(const char* doubles, int64_t count);

// Whether each of `doubles` rounds to the float64 at its place in `rounded`. Any NaN matches any
// other, because tools that copy a FloatList do not all keep a NaN's bits.
bool RoundsTo(const char* doubles, const char* rounded, int64_t count);

// The first finite value that rounds to infinity, or 0.
double FindOverflow(const char* doubles, int64_t count);

}  // namespace tfs

#endif  // TFS_CC_EXAMPLE_FLOAT64_H_
