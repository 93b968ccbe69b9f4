// Protobuf's varints, one at a time and by the array.

#ifndef TFS_CC_EXAMPLE_VARINT_H_
#define TFS_CC_EXAMPLE_VARINT_H_

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "cc/base/bytes.h"
#include "cc/example/column.h"

namespace tfs {

// Writers store whole words, so they may clobber this many bytes past the end that they return.
inline constexpr size_t kVarintSlack = 64;

inline size_t VarintSize(uint64_t value) {
  // ceil(bits / 7), without the division.
  return ((63 - __builtin_clzll(value | 1)) * 9 + 73) / 64;
}

// For lengths, which are nearly always short.
inline size_t LengthSize(uint64_t length) { return length < 0x80 ? 1 : VarintSize(length); }

inline char* WriteLength(uint64_t length, char* out) {
  for (; length >= 0x80; length >>= 7) *out++ = static_cast<char>(length | 0x80);
  *out++ = static_cast<char>(length);
  return out;
}

// A few encoded bytes, which one 16-byte copy puts in place.
struct Cell {
  static constexpr size_t kCapacity = 15;

  char bytes[kCapacity];
  uint8_t size;
};

// Writes ten bytes whatever the value, and returns how many of them are the varint.
inline size_t SpreadVarint(uint64_t value, char* out) {
  uint64_t word = (value & 0x00FFFFFFF0000000) << 4 | (value & 0x0FFFFFFF);
  word += (word & 0x0FFFC0000FFFC000) * 3;
  word += word & 0x3F803F803F803F80;
  const size_t size = VarintSize(value);
  const uint64_t continued = size > 8 ? ~uint64_t{0} : (uint64_t{1} << (8 * size - 8)) - 1;
  out = Store<uint64_t>(word | (continued & 0x8080808080808080), out);
  // Bit 63 is both the ninth byte's continuation bit and the tenth byte.
  Store<uint16_t>((value >> 56) | (value >> 63) << 8, out);
  return size;
}

// Element i as an Int64List holds it: sign-extended, and 1 for any true bool.
template <typename T>
uint64_t LoadInteger(const void* values, int64_t i) {
  if constexpr (std::is_same_v<T, bool>) {
    return Load<uint8_t>(values, i) != 0;
  } else {
    return static_cast<uint64_t>(static_cast<int64_t>(Load<T>(values, i)));
  }
}

// The routines for arrays of one integer type.
struct VarintCodec {
  uint64_t (*size)(const char* values, int64_t count);
  char* (*write)(const char* values, int64_t count, char* out);
  void (*to_cells)(const char* values, int64_t count, Cell* cells);
};

// One implementation of the routines, for one instruction set.
struct VarintPath {
  const char* name;
  // Null for a type that is not an integer or bool.
  const VarintCodec* (*codec)(ValueType type);
};

// The paths that this CPU can run: the portable one first, the fastest last.
const std::vector<VarintPath>& VarintPaths();

}  // namespace tfs

#endif  // TFS_CC_EXAMPLE_VARINT_H_
