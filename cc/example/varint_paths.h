// What the implementations of varint.h share.

#ifndef TFS_CC_EXAMPLE_VARINT_PATHS_H_
#define TFS_CC_EXAMPLE_VARINT_PATHS_H_

#include "cc/example/varint.h"

namespace tfs {

// Sizing a block waits for memory and writing it does not, so writing fetches the next block.
inline constexpr size_t kPrefetchDistance = 64 << 10;

template <typename T>
struct PortableVarints {
  static uint64_t Size(const char* values, int64_t count) {
    uint64_t size = 0;
    for (int64_t i = 0; i < count; ++i) size += VarintSize(LoadInteger<T>(values, i));
    return size;
  }

  static char* Write(const char* values, int64_t count, char* out) {
    for (int64_t i = 0; i < count; ++i) out += SpreadVarint(LoadInteger<T>(values, i), out);
    return out;
  }

  static void ToCells(const char* values, int64_t count, Cell* cells) {
    for (int64_t i = 0; i < count; ++i) {
      cells[i].size = SpreadVarint(LoadInteger<T>(values, i), cells[i].bytes);
    }
  }
};

template <typename Varints>
inline constexpr VarintCodec kVarintCodec = {Varints::Size, Varints::Write, Varints::ToCells};

template <template <typename> class Varints>
const VarintCodec* SelectVarintCodec(ValueType type) {
  switch (type) {
    case ValueType::kBool:
      return &kVarintCodec<Varints<bool>>;
    case ValueType::kInt8:
      return &kVarintCodec<Varints<int8_t>>;
    case ValueType::kUInt8:
      return &kVarintCodec<Varints<uint8_t>>;
    case ValueType::kInt16:
      return &kVarintCodec<Varints<int16_t>>;
    case ValueType::kUInt16:
      return &kVarintCodec<Varints<uint16_t>>;
    case ValueType::kInt32:
      return &kVarintCodec<Varints<int32_t>>;
    case ValueType::kUInt32:
      return &kVarintCodec<Varints<uint32_t>>;
    case ValueType::kInt64:
    case ValueType::kUInt64:
      return &kVarintCodec<Varints<int64_t>>;
    default:
      return nullptr;
  }
}

#if defined(__x86_64__)
// Only for a CPU with AVX2 and BMI2.
const VarintCodec* Avx2VarintCodec(ValueType type);
// Only for a CPU with AVX-512 VBMI2.
const VarintCodec* Vbmi2VarintCodec(ValueType type);
#endif

}  // namespace tfs

#endif  // TFS_CC_EXAMPLE_VARINT_PATHS_H_
