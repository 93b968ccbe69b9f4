// Varints with AVX-512 VBMI2: cut each value into 7-bit groups, then compress out the unused bytes.
// Compressing is done in a register, as its memory form is slow on Zen 4. Masked loads take the
// tails.

#if defined(__x86_64__)

// GCC 12 takes the operands that its own intrinsics leave undefined for mistakes.
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#include <immintrin.h>

#include <algorithm>

#include "cc/example/varint_paths.h"

#define TFS_VBMI2 \
  __attribute__((target("avx512f,avx512bw,avx512vl,avx512cd,avx512vbmi,avx512vbmi2,bmi2,popcnt")))

namespace tfs {
namespace {

// A varint's size, by the number of leading zeros of its value.
struct SizeTable {
  alignas(64) uint8_t size[64] = {};

  constexpr SizeTable() {
    for (int zeros = 0; zeros < 64; ++zeros) size[zeros] = (64 - zeros + 6) / 7;
  }
};
constexpr SizeTable kSizes;

TFS_VBMI2 inline uint64_t LowBits(int64_t count) { return _bzhi_u64(~uint64_t{0}, count); }

// The same 16 bytes for each of four cells.
TFS_VBMI2 inline __m512i EachCell(uint64_t low, uint64_t high) {
  return _mm512_set4_epi64(high, low, high, low);
}

// Values i to i + 7 as 64-bit lanes. Those outside `lanes` are not read, and are zero.
template <typename T>
TFS_VBMI2 inline __m512i LoadEight(const char* values, int64_t i, __mmask8 lanes) {
  const char* const first = values + i * sizeof(T);
  if constexpr (sizeof(T) == 8) {
    return _mm512_maskz_loadu_epi64(lanes, first);
  } else if constexpr (sizeof(T) == 4) {
    const __m256i eight = _mm256_maskz_loadu_epi32(lanes, first);
    return std::is_signed_v<T> ? _mm512_cvtepi32_epi64(eight) : _mm512_cvtepu32_epi64(eight);
  } else if constexpr (sizeof(T) == 2) {
    const __m128i eight = _mm_maskz_loadu_epi16(lanes, first);
    return std::is_signed_v<T> ? _mm512_cvtepi16_epi64(eight) : _mm512_cvtepu16_epi64(eight);
  } else {
    __m128i eight = _mm_maskz_loadu_epi8(lanes, first);
    if (std::is_same_v<T, bool>) eight = _mm_min_epu8(eight, _mm_set1_epi8(1));
    return std::is_signed_v<T> ? _mm512_cvtepi8_epi64(eight) : _mm512_cvtepu8_epi64(eight);
  }
}

// Each value's size, in the low byte of its lane. The other bytes are zero.
TFS_VBMI2 inline __m512i SizesOf(__m512i values) {
  const __m512i zeros = _mm512_lzcnt_epi64(_mm512_or_si512(values, _mm512_set1_epi64(1)));
  return _mm512_maskz_permutexvar_epi8(0x0101010101010101, zeros, _mm512_load_si512(kSizes.size));
}

TFS_VBMI2 inline char* WriteKept(__m512i bytes, uint64_t kept, char* out) {
  _mm512_storeu_si512(out, _mm512_maskz_compress_epi8(kept, bytes));
  return out + _mm_popcnt_u64(kept);
}

// Writes the first `count` of sixteen values that are below 2^28.
TFS_VBMI2 inline char* WriteSmall(__m512i first, __m512i second, int64_t count, char* out) {
  const __m512i low_halves =
      _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
  const __m512i values = _mm512_permutex2var_epi32(first, low_halves, second);
  const __m512i groups =
      _mm512_multishift_epi64_epi8(_mm512_set1_epi64(0x352E2720150E0700), values);
  // All ones in the bytes below the highest group that is not zero.
  const __m512i upper = _mm512_and_si512(groups, _mm512_set1_epi32(0x7F7F7F00));
  const __m512i continued =
      _mm512_srlv_epi32(_mm512_set1_epi32(0x00FFFFFF),
                        _mm512_and_si512(_mm512_lzcnt_epi32(upper), _mm512_set1_epi32(0x38)));
  // Bit 7 from `continued`, and the rest from `groups`.
  const __m512i bytes = _mm512_ternarylogic_epi32(_mm512_set1_epi8(0x7F), groups, continued, 0xCA);
  const uint64_t kept = _mm512_movepi8_mask(continued) << 1 | 0x1111111111111111;
  return WriteKept(bytes, _bzhi_u64(kept, 4 * count), out);
}

struct FourCells {
  __m512i cells;
  uint64_t used;  // The bytes that belong to the varints.
};

// Values 4 * half to 4 * half + 3, of any size.
template <int half>
TFS_VBMI2 inline FourCells SpreadFour(__m512i values) {
  constexpr int kFirst = 4 * half;
  const __m512i twice = _mm512_permutexvar_epi64(
      _mm512_add_epi64(_mm512_setr_epi64(0, 0, 1, 1, 2, 2, 3, 3), _mm512_set1_epi64(kFirst)),
      values);
  const __m512i sizes = _mm512_shuffle_epi8(SizesOf(twice), _mm512_setzero_si512());
  const uint64_t used =
      _mm512_cmplt_epu8_mask(EachCell(0x0706050403020100, 0x0F0E0D0C0B0A0908), sizes);
  const __m512i groups =
      _mm512_and_si512(_mm512_multishift_epi64_epi8(EachCell(0x312A231C150E0700, 0x3F38), twice),
                       EachCell(0x7F7F7F7F7F7F7F7F, 0x017F));
  const __m512i bytes = _mm512_mask_add_epi8(groups, used >> 1, groups, _mm512_set1_epi8(-0x80));
  return {_mm512_mask_mov_epi8(bytes, 0x8000800080008000, sizes), used};
}

// Writes the first `count` of eight values.
TFS_VBMI2 inline char* WriteLarge(__m512i values, int64_t count, char* out) {
  const FourCells low = SpreadFour<0>(values);
  out = WriteKept(low.cells, _bzhi_u64(low.used, 16 * count), out);
  if (count <= 4) return out;
  const FourCells high = SpreadFour<1>(values);
  return WriteKept(high.cells, _bzhi_u64(high.used, 16 * (count - 4)), out);
}

template <typename T>
struct Vbmi2Varints {
  TFS_VBMI2 static uint64_t Size(const char* values, int64_t count) {
    __m512i sizes = _mm512_setzero_si512();
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
      sizes = _mm512_add_epi64(sizes, SizesOf(LoadEight<T>(values, i, 0xFF)));
    }
    const __mmask8 tail = LowBits(count - i);
    sizes = _mm512_mask_add_epi64(sizes, tail, sizes, SizesOf(LoadEight<T>(values, i, tail)));
    return _mm512_reduce_add_epi64(sizes);
  }

  TFS_VBMI2 static char* Write(const char* values, int64_t count, char* out) {
    int64_t i = 0;
    for (; i + 16 <= count; i += 16) {
      for (size_t line = 0; line < 16 * sizeof(T); line += 64) {
        __builtin_prefetch(values + i * sizeof(T) + line + kPrefetchDistance, 0, 2);
      }
      out = WriteSixteen(values + i * sizeof(T), 16, out);
    }
    return i < count ? WriteSixteen(values + i * sizeof(T), count - i, out) : out;
  }

  TFS_VBMI2 static void ToCells(const char* values, int64_t count, Cell* cells) {
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
      const __m512i eight = LoadEight<T>(values, i, 0xFF);
      _mm512_storeu_si512(cells + i, SpreadFour<0>(eight).cells);
      _mm512_storeu_si512(cells + i + 4, SpreadFour<1>(eight).cells);
    }
    PortableVarints<T>::ToCells(values + i * sizeof(T), count - i, cells + i);
  }

 private:
  // Writes 1 to 16 values.
  [[gnu::always_inline]] TFS_VBMI2 static char* WriteSixteen(const char* values, int64_t count,
                                                             char* out) {
    const uint64_t lanes = LowBits(count);
    const __m512i first = LoadEight<T>(values, 0, lanes);
    const __m512i second = LoadEight<T>(values, 8, lanes >> 8);
    if (!_mm512_test_epi64_mask(_mm512_or_si512(first, second), _mm512_set1_epi64(~0xFFFFFFFLL))) {
      return WriteSmall(first, second, count, out);
    }
    out = WriteLarge(first, std::min<int64_t>(count, 8), out);
    return count > 8 ? WriteLarge(second, count - 8, out) : out;
  }
};

}  // namespace

const VarintCodec* Vbmi2VarintCodec(ValueType type) {
  return SelectVarintCodec<Vbmi2Varints>(type);
}

}  // namespace tfs

#endif  // defined(__x86_64__)
