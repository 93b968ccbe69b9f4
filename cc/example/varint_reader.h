// Reads protobuf's varints, one at a time and by the run. All of it may look at up to kReadSlack
// bytes past what it reads.

#ifndef TFS_CC_EXAMPLE_VARINT_READER_H_
#define TFS_CC_EXAMPLE_VARINT_READER_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "cc/base/bytes.h"

namespace tfs {

// Joins the low seven bits of each byte. It uses no pext, which is very slow on early Zen CPUs.
inline uint64_t JoinSeptets(uint64_t word) {
  word = (word & 0x007F007F007F007F) | (word & 0x7F007F007F007F00) >> 1;
  word = (word & 0x00003FFF00003FFF) | (word & 0x3FFF00003FFF0000) >> 2;
  return (word & 0x0FFFFFFF) | (word >> 32) << 28;
}

// Returns the end of the varint, or null if it has more than ten bytes.
inline const char* ReadVarint(const char* in, uint64_t* value) {
  const uint64_t word = Load<uint64_t>(in);
  const uint64_t stops = ~word & 0x8080808080808080;
  if (__builtin_expect(stops != 0, true)) {
    *value = JoinSeptets(word & (stops ^ (stops - 1)));
    return in + (static_cast<unsigned>(__builtin_ctzll(stops)) + 1) / 8;
  }
  const uint64_t ninth = Load<uint8_t>(in, 8), tenth = ninth < 0x80 ? 0 : Load<uint8_t>(in, 9);
  *value = JoinSeptets(word) | (ninth & 0x7F) << 56 | tenth << 63;
  return ninth < 0x80 ? in + 9 : tenth < 0x80 ? in + 10 : nullptr;
}

// One implementation, for one instruction set.
struct VarintReader {
  const char* name;
  // Reads up to `room` values into `out`, which need not be aligned, and advances `in`. Returns how
  // many. It stops early only at `end`, or before a varint that is too long. The byte before `end`
  // must end a varint.
  size_t (*read)(const char*& in, const char* end, char* out, size_t room);
};

// The readers that this CPU can run: the portable one first, the fastest last.
const std::vector<VarintReader>& VarintReaders();

}  // namespace tfs

#endif  // TFS_CC_EXAMPLE_VARINT_READER_H_
