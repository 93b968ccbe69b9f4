#include "cc/example/varint_reader.h"

#include <string_view>

#include "cc/example/varint.h"

#if defined(__x86_64__)
// GCC 12 warns of the undefined vectors inside its own AVX-512 intrinsics.
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>
#endif

namespace tfs {
namespace {

// Returns false, and reads nothing, if the varint is too long.
inline bool ReadOne(const char*& in, char* out, size_t& count) {
  uint64_t value;
  const char* const next = ReadVarint(in, &value);
  if (next == nullptr) return false;
  Store(value, out + 8 * count++);
  in = next;
  return true;
}

size_t ReadPortable(const char*& cursor, const char* end, char* out, size_t room) {
  const char* in = cursor;
  size_t count = 0;
  while (in < end && count < room && ReadOne(in, out, count)) {
  }
  cursor = in;
  return count;
}

#if defined(__x86_64__)

// For each pattern of the bytes, among eight, at which varints start: the shuffle that gives each
// varint a lane with its first four bytes. The lanes go in as 0 1 4 5 2 3 6 7, since unpacking
// works within each half.
struct Groups {
  alignas(32) uint8_t shuffle[256][32] = {};

  constexpr Groups() {
    constexpr int kLanes[8] = {0, 1, 4, 5, 2, 3, 6, 7};
    for (int pattern = 0; pattern < 256; ++pattern) {
      for (int first = 0, count = 0; first < 8; ++first) {
        if (!(pattern >> first & 1)) continue;
        for (int i = 0; i < 4; ++i) shuffle[pattern][4 * kLanes[count] + i] = first + i;
        ++count;
      }
    }
  }
};
constexpr Groups kGroups;

// As the weights of a multiply-add, these join two septets, and then two pairs of them.
constexpr int16_t kByteWeights = static_cast<int16_t>(0x8001);
constexpr int32_t kPairWeights = 0x40000001;

// Writes eight values, of which the first are the varints that start where `starts` says.
__attribute__((target("avx2"))) inline void ReadGroup(const char* in, uint8_t starts, char* out) {
  const __m256i bytes = _mm256_shuffle_epi8(
      _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(in))),
      _mm256_load_si256(reinterpret_cast<const __m256i*>(kGroups.shuffle[starts])));
  // Taking one from the stop bits sets all the bits below the first of them.
  const __m256i septets = _mm256_set1_epi8(0x7F);
  const __m256i stops = _mm256_andnot_si256(bytes, _mm256_set1_epi8(-0x80));
  const __m256i own = _mm256_and_si256(_mm256_sub_epi32(stops, _mm256_set1_epi32(1)), septets);
  __m256i lanes = _mm256_and_si256(bytes, own);
  lanes = _mm256_maddubs_epi16(_mm256_set1_epi16(kByteWeights), lanes);
  lanes = _mm256_madd_epi16(lanes, _mm256_set1_epi32(kPairWeights));
  auto* const values = reinterpret_cast<__m256i*>(out);
  _mm256_storeu_si256(values, _mm256_unpacklo_epi32(lanes, _mm256_setzero_si256()));
  _mm256_storeu_si256(values + 1, _mm256_unpackhi_epi32(lanes, _mm256_setzero_si256()));
}

// It steps through the bytes by eight, whatever they hold, so no step waits for the one before.
__attribute__((target("avx2,bmi2,popcnt"))) size_t ReadAvx2(const char*& cursor, const char* end,
                                                            char* out, size_t room) {
  const char* in = cursor;
  size_t count = 0;
  while (in < end && room - count >= 8) {
    // A lane holds a varint of up to four bytes. Longer ones are read singly, and end a round.
    if ((~Load<uint32_t>(in) & 0x80808080) == 0) {
      if (ReadOne(in, out, count)) continue;
      break;
    }
    const auto* const vectors = reinterpret_cast<const __m256i*>(in);
    const uint32_t low = _mm256_movemask_epi8(_mm256_loadu_si256(vectors));
    const uint32_t high = _mm256_movemask_epi8(_mm256_loadu_si256(vectors + 1));
    const uint64_t continued = uint64_t{high} << 32 | low;
    uint64_t too_long = continued & continued >> 1;
    too_long &= too_long >> 2;
    const uint64_t ends =
        _bzhi_u64(~continued & ~too_long & (too_long - 1), std::min(end - in, 64L));
    const int size = 64 - __builtin_clzll(ends);
    uint64_t starts = _bzhi_u64(ends << 1 | 1, size);
    const char* group = in;
    for (; starts != 0 && room - count >= 8; starts >>= 8, group += 8) {
      ReadGroup(group, starts, out + 8 * count);
      count += __builtin_popcount(starts & 0xFF);
    }
    in = starts == 0 ? in + size : group + __builtin_ctzll(starts);
  }
  cursor = in;
  return count + ReadPortable(cursor, end, out + 8 * count, room - count);
}

struct ByteNumbers {
  alignas(64) uint8_t position[64] = {};
  alignas(64) uint8_t word[64] = {};

  constexpr ByteNumbers() {
    for (int i = 0; i < 64; ++i) position[i] = i, word[i] = i / 8;
  }
};
constexpr ByteNumbers kByteNumbers;

__attribute__((target("avx512f,avx512bw,avx512vbmi,avx512vbmi2,bmi2,popcnt"))) size_t
ReadVbmi2(const char*& cursor, const char* end, char* out, size_t room) {
  const __m512i position = _mm512_load_si512(kByteNumbers.position);
  const __m512i one = _mm512_set1_epi8(1);
  const __m512i within_word = _mm512_and_si512(position, _mm512_set1_epi8(7));
  const char* in = cursor;
  size_t count = 0;
  while (in < end && count < room) {
    const __m512i bytes = _mm512_loadu_si512(in);
    const uint64_t continued = _mm512_movepi8_mask(bytes);
    // A word holds a varint of up to eight bytes, so this round ends before any longer one.
    uint64_t too_long = continued & continued >> 1;
    too_long &= too_long >> 2;
    too_long &= too_long >> 4;
    uint64_t ends = _bzhi_u64(~continued & ~too_long & (too_long - 1), std::min(end - in, 64L));
    if (ends == 0) {
      if (ReadOne(in, out, count)) continue;
      break;
    }
    if (room - count < 64) ends = _pdep_u64(_bzhi_u64(~uint64_t{0}, room - count), ends);
    const int found = __builtin_popcountll(ends);

    const __m512i septets = _mm512_and_si512(bytes, _mm512_set1_epi8(0x7F));
    const __m512i lasts = _mm512_maskz_compress_epi8(ends, position);
    const __m512i firsts = _mm512_maskz_permutexvar_epi8(
        ~uint64_t{1}, _mm512_sub_epi8(position, one), _mm512_add_epi8(lasts, one));
    __m512i which = _mm512_load_si512(kByteNumbers.word);
    for (int done = 0; done < found; done += 8) {
      const __m512i from = _mm512_add_epi8(_mm512_permutexvar_epi8(which, firsts), within_word);
      const __mmask64 own = _mm512_cmple_epu8_mask(from, _mm512_permutexvar_epi8(which, lasts));
      __m512i words = _mm512_maskz_permutexvar_epi8(own, from, septets);
      words = _mm512_maddubs_epi16(_mm512_set1_epi16(kByteWeights), words);
      words = _mm512_madd_epi16(words, _mm512_set1_epi32(kPairWeights));
      // Takes the low 28 bits as they are, and the others from four bits higher.
      words = _mm512_ternarylogic_epi64(_mm512_set1_epi64(0x0FFFFFFF), words,
                                        _mm512_srli_epi64(words, 4), 0xCA);
      _mm512_mask_storeu_epi64(out + 8 * (count + done), _bzhi_u32(0xFF, found - done), words);
      which = _mm512_add_epi8(which, _mm512_set1_epi8(8));
    }
    count += found;
    in += 64 - __builtin_clzll(ends);
  }
  cursor = in;
  return count;
}

#endif

}  // namespace

const std::vector<VarintReader>& VarintReaders() {
  // Never destroyed: TensorFlow's threads may outlive the static destructors.
  static const auto* const readers = [] {
    auto* found = new std::vector<VarintReader>{{"portable", ReadPortable}};
#if defined(__x86_64__)
    // Each needs the same instructions as the encoder's path of that name.
    for (const VarintPath& path : VarintPaths()) {
      if (std::string_view(path.name) == "avx2") found->push_back({path.name, ReadAvx2});
      if (std::string_view(path.name) == "vbmi2") found->push_back({path.name, ReadVbmi2});
    }
#endif
    return found;
  }();
  return *readers;
}

}  // namespace tfs
