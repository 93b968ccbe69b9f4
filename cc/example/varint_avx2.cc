// Varints with AVX2. Eight values below 2^28 are packed by two table shuffles; larger ones are
// spread four at a time. There is no pdep, which AMD microcoded up to Zen 2.

#if defined(__x86_64__)

#include <immintrin.h>

#include "cc/example/varint_paths.h"

#define TFS_AVX2 __attribute__((target("avx2,bmi,bmi2")))

namespace tfs {
namespace {

// For four 32-bit lanes: how to squeeze out the unused bytes, and how many are left.
// Bit i of the index is the low bit of lane i's size - 1, and bit 4 + i is the high bit.
// A shuffle ignores bit 6 of its control bytes, so that bit marks the bytes that are continued.
struct PackTable {
  alignas(16) uint8_t shuffle[256][16] = {};
  uint8_t size[256] = {};

  constexpr PackTable() {
    for (int index = 0; index < 256; ++index) {
      for (int lane = 0; lane < 4; ++lane) {
        const int lane_size = 1 + (index >> lane & 1) + 2 * (index >> (4 + lane) & 1);
        for (int byte = 0; byte < lane_size; ++byte) {
          shuffle[index][size[index]++] = 4 * lane + byte + (byte + 1 < lane_size ? 0x40 : 0);
        }
      }
    }
  }
};
constexpr PackTable kPack;

// Loads a constant from memory. In a loop that is short of registers, GCC 12 would otherwise build
// it anew in each turn, with three instructions.
template <uint64_t lane>
TFS_AVX2 inline __m256i Constant() {
  alignas(32) static constexpr uint64_t kLanes[4] = {lane, lane, lane, lane};
  const void* address = kLanes;
  asm("" : "+r"(address));
  return _mm256_load_si256(static_cast<const __m256i*>(address));
}

template <uint64_t mask>
TFS_AVX2 inline __m256i Mask64(__m256i lanes) {
  return _mm256_and_si256(lanes, Constant<mask>());
}

template <uint32_t mask>
TFS_AVX2 inline __m256i Mask32(__m256i lanes) {
  return Mask64<uint64_t{mask} * 0x100000001>(lanes);
}

// All ones in the 32-bit lanes whose varint is longer than `bytes`.
template <int bytes>
TFS_AVX2 inline __m256i LongerThan(__m256i lanes) {
  return _mm256_cmpgt_epi32(lanes, Constant<((1ull << 7 * bytes) - 1) * 0x100000001>());
}

// Values i to i + 3, as 64-bit lanes.
template <typename T>
TFS_AVX2 inline __m256i LoadFour(const char* values, int64_t i) {
  const char* const first = values + i * sizeof(T);
  if constexpr (sizeof(T) == 8) {
    return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(first));
  } else if constexpr (sizeof(T) == 4) {
    const __m128i four = _mm_loadu_si128(reinterpret_cast<const __m128i*>(first));
    return std::is_signed_v<T> ? _mm256_cvtepi32_epi64(four) : _mm256_cvtepu32_epi64(four);
  } else if constexpr (sizeof(T) == 2) {
    const __m128i four = _mm_cvtsi64_si128(Load<int64_t>(first));
    return std::is_signed_v<T> ? _mm256_cvtepi16_epi64(four) : _mm256_cvtepu16_epi64(four);
  } else {
    __m128i four = _mm_cvtsi32_si128(Load<int32_t>(first));
    if (std::is_same_v<T, bool>) four = _mm_min_epu8(four, _mm_set1_epi8(1));
    return std::is_signed_v<T> ? _mm256_cvtepi8_epi64(four) : _mm256_cvtepu8_epi64(four);
  }
}

TFS_AVX2 inline bool AllBelow2To28(__m256i first, __m256i second) {
  return _mm256_testz_si256(_mm256_or_si256(first, second), Constant<~0xFFFFFFFull>());
}

// The low halves of eight 64-bit lanes, in the order 0 1 4 5 2 3 6 7.
TFS_AVX2 inline __m256i Narrow(__m256i first, __m256i second) {
  return _mm256_castps_si256(
      _mm256_shuffle_ps(_mm256_castsi256_ps(first), _mm256_castsi256_ps(second), 0x88));
}

// Two runs of four varints, one in each half.
struct EightVarints {
  __m256i bytes;
  size_t first_size, second_size;
};

TFS_AVX2 inline EightVarints PackEightSmall(__m256i values) {
  const __m256i over1 = LongerThan<1>(values);
  const __m256i over2 = LongerThan<2>(values);
  const __m256i over3 = LongerThan<3>(values);
  // Adding a number's upper part to itself shifts that part left by one bit.
  __m256i bytes = _mm256_add_epi32(values, Mask32<~0x7Fu>(values));
  bytes = _mm256_add_epi32(bytes, Mask32<~0x7FFFu>(bytes));
  bytes = _mm256_add_epi32(bytes, Mask32<~0x7FFFFFu>(bytes));

  const __m256i low_bits = _mm256_xor_si256(_mm256_xor_si256(over1, over2), over3);
  const __m256i bits = _mm256_packs_epi32(low_bits, over2);
  const uint32_t indices = _mm256_movemask_epi8(_mm256_packs_epi16(bits, bits));
  const uint32_t first = indices & 0xFF;
  const uint32_t second = indices >> 24;
  const __m256i control =
      _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(kPack.shuffle[second]),
                          reinterpret_cast<const __m128i*>(kPack.shuffle[first]));
  const __m256i continued = Mask32<0x80808080>(_mm256_add_epi8(control, control));
  bytes = _mm256_or_si256(_mm256_shuffle_epi8(bytes, control), continued);
  return {bytes, kPack.size[first], kPack.size[second]};
}

// Writes groups of eight for as long as their values are small. Where a load must wait for the
// addresses of earlier stores, as on many virtual machines, it pays to pack several before storing.
template <typename T, int groups>
TFS_AVX2 inline char* WriteWhileSmall(const char*& values, const char* end, char* out) {
  constexpr ptrdiff_t kStep = groups * 8 * sizeof(T);
  for (; end - values >= kStep; values += kStep) {
    EightVarints packed[groups];
    for (int i = 0; i < groups; ++i) {
      const __m256i first = LoadFour<T>(values, 8 * i);
      const __m256i second = LoadFour<T>(values, 8 * i + 4);
      if (!AllBelow2To28(first, second)) return out;
      __builtin_prefetch(values + 8 * i * sizeof(T) + kPrefetchDistance, 0, 2);
      packed[i] = PackEightSmall(_mm256_permute4x64_epi64(Narrow(first, second), 0xD8));
    }
    for (const auto& [bytes, first_size, second_size] : packed) {
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out), _mm256_castsi256_si128(bytes));
      out += first_size;
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out), _mm256_extracti128_si256(bytes, 1));
      out += second_size;
    }
  }
  return out;
}

struct FourVarints {
  __m256i heads;  // The first eight bytes of each.
  __m256i tails;  // The ninth and the tenth.
  __m256i sizes;
};

// SpreadVarint() for four values.
TFS_AVX2 inline FourVarints SpreadFour(__m256i values) {
  __m256i heads = _mm256_or_si256(_mm256_slli_epi64(Mask64<0x00FFFFFFF0000000>(values), 4),
                                  Mask64<0x0FFFFFFF>(values));
  heads = _mm256_or_si256(_mm256_slli_epi64(Mask64<0x0FFFC0000FFFC000>(heads), 2),
                          Mask64<0x00003FFF00003FFF>(heads));
  heads = _mm256_add_epi64(heads, Mask64<0x3F803F803F803F80>(heads));
  const __m256i top_byte = _mm256_srli_epi64(values, 56);
  const __m256i top_bit = _mm256_srli_epi64(values, 63);

  // A byte is continued if any later one is not zero.
  __m256i later = _mm256_or_si256(_mm256_srli_epi64(heads, 8), _mm256_slli_epi64(top_byte, 56));
  later = _mm256_or_si256(later, _mm256_srli_epi64(later, 8));
  later = _mm256_or_si256(later, _mm256_srli_epi64(later, 16));
  later = _mm256_or_si256(later, _mm256_srli_epi64(later, 32));
  const __m256i continued = _mm256_min_epu8(later, _mm256_set1_epi8(1));
  const __m256i num_continued = _mm256_sad_epu8(continued, _mm256_setzero_si256());
  return {_mm256_or_si256(heads, _mm256_slli_epi64(continued, 7)),
          _mm256_or_si256(top_byte, _mm256_slli_epi64(top_bit, 8)),
          _mm256_add_epi64(_mm256_add_epi64(num_continued, top_bit), _mm256_set1_epi64x(1))};
}

TFS_AVX2 inline void StoreFourCells(__m256i values, Cell* cells) {
  // Unpacking works within each half, so the values go in as 0 2 1 3.
  const FourVarints four = SpreadFour(_mm256_permute4x64_epi64(values, 0xD8));
  const __m256i rest = _mm256_or_si256(four.tails, _mm256_slli_epi64(four.sizes, 56));
  auto* const out = reinterpret_cast<__m256i*>(cells);
  _mm256_storeu_si256(out, _mm256_unpacklo_epi64(four.heads, rest));
  _mm256_storeu_si256(out + 1, _mm256_unpackhi_epi64(four.heads, rest));
}

TFS_AVX2 inline uint64_t Sum64(__m256i lanes) {
  const __m128i two =
      _mm_add_epi64(_mm256_castsi256_si128(lanes), _mm256_extracti128_si256(lanes, 1));
  return _mm_cvtsi128_si64(two) + _mm_extract_epi64(two, 1);
}

template <typename T>
struct Avx2Varints {
  // `count` is below 2^31, so the 32-bit sums cannot overflow.
  TFS_AVX2 static uint64_t Size(const char* values, int64_t count) {
    __m256i small_extra = _mm256_setzero_si256();
    __m256i large_sizes = _mm256_setzero_si256();
    uint64_t num_small = 0;
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
      const __m256i first = LoadFour<T>(values, i);
      const __m256i second = LoadFour<T>(values, i + 4);
      if (AllBelow2To28(first, second)) {
        const __m256i eight = Narrow(first, second);
        const __m256i negated = _mm256_add_epi32(
            _mm256_add_epi32(LongerThan<1>(eight), LongerThan<2>(eight)), LongerThan<3>(eight));
        small_extra = _mm256_sub_epi32(small_extra, negated);
        num_small += 8;
      } else {
        large_sizes = _mm256_add_epi64(
            large_sizes, _mm256_add_epi64(SpreadFour(first).sizes, SpreadFour(second).sizes));
      }
    }
    const __m256i extra =
        _mm256_add_epi64(Mask64<0xFFFFFFFF>(small_extra), _mm256_srli_epi64(small_extra, 32));
    return num_small + Sum64(_mm256_add_epi64(extra, large_sizes)) +
           PortableVarints<T>::Size(values + i * sizeof(T), count - i);
  }

  TFS_AVX2 static char* Write(const char* values, int64_t count, char* out) {
    const char* const end = values + count / 8 * 8 * sizeof(T);
    // Two loops, not one with a branch, so that each keeps its constants in registers.
    while (values != end) {
      out = WriteWhileSmall<T, 4>(values, end, out);
      out = WriteWhileSmall<T, 1>(values, end, out);
      for (; values != end; values += 8 * sizeof(T)) {
        const __m256i first = LoadFour<T>(values, 0);
        const __m256i second = LoadFour<T>(values, 4);
        if (AllBelow2To28(first, second)) break;
        Cell cells[8];
        StoreFourCells(first, cells);
        StoreFourCells(second, cells + 4);
        for (const Cell& cell : cells) {
          Store(cell, out);
          out += cell.size;
        }
      }
    }
    return PortableVarints<T>::Write(end, count % 8, out);
  }

  TFS_AVX2 static void ToCells(const char* values, int64_t count, Cell* cells) {
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) StoreFourCells(LoadFour<T>(values, i), cells + i);
    PortableVarints<T>::ToCells(values + i * sizeof(T), count - i, cells + i);
  }
};

}  // namespace

const VarintCodec* Avx2VarintCodec(ValueType type) { return SelectVarintCodec<Avx2Varints>(type); }

}  // namespace tfs

#endif  // defined(__x86_64__)
